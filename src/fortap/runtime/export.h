/* What a backend's library is given. The rules are in docs/formats.md. */
#ifndef FORTAP_EXPORT_H
#define FORTAP_EXPORT_H

#include "fortap.h"

/* A field as an array of plain numbers. */
typedef struct {
  char *name; /* differs for each type and shape that the field comes in */
  int type, rank;
  size_t unit, width; /* the bytes of each number in memory, and as stored */
  bool has_parts;     /* the first dimension runs through an element */
  int64_t shape[FORTAP_MAX_RANK + 1], lower[FORTAP_MAX_RANK + 1];
  int variable; /* the sink's own; negative at first */
} fortap_form;

/* Functions that return a string give NULL, or what went wrong. */
struct fortap_sink {
  const char *library;
  bool is_netcdf; /* it has small integers, characters and bounds, and keeps empty savepoints */
  const char *(*open)(const char *run, const char *prefix);
  const char *(*begin)(fortap_exported *savepoint, fortap_string name, const char *meta);
  bool (*holds)(const fortap_form *form);
  const char *(*write)(const fortap_exported *savepoint, fortap_form *form, const fortap_stream *stream, uint32_t *crc);
  const char *(*line)(fortap_string line);
  void (*release)(fortap_exported *savepoint);
  void (*close)(void);
};

extern void (*fortap_export_calls)(void *);
extern const char fortap_export_declined[]; /* from `open`: capture natively instead */

const char *fortap_export_name(fortap_string wanted);
const char *fortap_export_room(const char *before, const char *after, uint64_t bytes);
void fortap_export_link(const char *before, const char *after, bool is_own);
void fortap_export_pack(const fortap_form *form, const fortap_stream *stream, size_t first, size_t count, char *to);
void fortap_make_utf8(char *text, size_t length);

#endif
