/* What tells the values that a program set from those that nobody did. */
#ifndef FORTAP_UNSET_H
#define FORTAP_UNSET_H

#include "fortap.h"

/* image.c: the program as it is in its files */
bool fortap_initial_crc(const fortap_array *array, uint32_t *crc); /* false: it is not static */
const char *fortap_program_identity(void);
uint32_t fortap_crc_of_zeros(size_t size);
void fortap_fill_static_locals(int byte);

/* clocks.c */
void fortap_jumble_clocks(void);

/* fills.c: chosen bytes in unset memory, during a replay */
extern int fortap_fill_byte; /* -1: memory is left as it is */
bool fortap_fills_read(char *text, fortap_script *inputs);
void fortap_fill_field(const fortap_entry *entry, const fortap_stream *stream);
void fortap_fill_local(fortap_string name, const fortap_array *array);
int fortap_margin_byte(void);
void fortap_fills_start(void);
void fortap_fills_stop(void);
/* It gives back `result`, so that it can be a tail call and reach up to the caller's frame. */
bool fortap_fill_stack(bool result);

#endif
