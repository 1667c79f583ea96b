/* Data that OpenACC or OpenMP keeps on a device. */
#ifndef FORTAP_DEVICE_H
#define FORTAP_DEVICE_H

#include "fortap.h"

/* device.c */
bool fortap_device_in_use(void);
const char *fortap_device_choose(fortap_frame *frame, fortap_array *array, char **copy);

/* loaded.c */
uint64_t fortap_load_count(void);
bool fortap_is_imported(const char *prefix);

#endif
