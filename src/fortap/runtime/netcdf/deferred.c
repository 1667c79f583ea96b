/* Holds back the writes that the library does well only in bulk. The first write after a definition
   visits every variable, and each write of strings clears megabytes of buffers. */
#include "netcdf_sink.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_WAITING = 4 << 20 };

typedef struct {
  fortap_nc_box box;
  size_t length; /* of the bytes that follow */
} waiting_write;

typedef struct series {
  struct series *next; /* that has strings waiting */
  int variable, first, count;
  fortap_text strings; /* each with its zero byte */
} series;

static fortap_text new_variables, writes;
static series *waiting_series;

void fortap_nc_defined(int variable) { fortap_text_bytes(&new_variables, (char *)&variable, sizeof variable); }

/* Every other write follows this, so the library is still defining if there are new variables. */
int fortap_nc_write_deferred(int file) {
  if (new_variables.failed || writes.failed) return ENOMEM;
  if (!new_variables.length) return 0;
  int status = fortap_nc_end_defining(file);
  for (size_t i = 0; !status && i < new_variables.length / sizeof(int); i++) status = fortap_nc_uncache(file, ((int *)new_variables.bytes)[i]);
  waiting_write each;
  for (size_t at = 0; !status && at < writes.length; at += sizeof each + each.length) {
    memcpy(&each, writes.bytes + at, sizeof each);
    status = fortap_nc_put(file, each.box.variable, each.box.start, each.box.count, writes.bytes + at + sizeof each);
  }
  new_variables.length = writes.length = 0;
  return status;
}

bool fortap_nc_defer(const fortap_nc_box *box, fortap_string bytes) {
  if (!new_variables.length || writes.length + bytes.length >= MOST_WAITING) return false;
  fortap_text_bytes(&writes, (char *)&(waiting_write){*box, bytes.length}, sizeof(waiting_write));
  fortap_text_bytes(&writes, bytes.bytes, bytes.length);
  return !writes.failed;
}

/* Slots come in rising order. One that is passed over gets the fill value, which is empty. */
int fortap_nc_defer_string(int variable, int64_t slot, const char *text) {
  static fortap_table all;
  fortap_slot *found = fortap_table_insert(&all, fortap_key((uint64_t)variable, 1));
  if (!found || !(found->pointer || (found->pointer = calloc(1, sizeof(series))))) return ENOMEM;
  series *own = found->pointer;
  if (!own->count) {
    *own = (series){waiting_series, variable, (int)slot, 0, own->strings};
    waiting_series = own;
  }
  for (; own->first + own->count <= slot; own->count++) {
    const char *next = own->first + own->count < slot ? "" : text;
    fortap_text_bytes(&own->strings, next, strlen(next) + 1);
  }
  return own->strings.failed ? ENOMEM : 0;
}

static int write_series(int file, series *own) {
  const char **strings = own->strings.failed ? NULL : malloc((size_t)own->count * sizeof *strings), *next = own->strings.bytes;
  for (int i = 0; strings && i < own->count; i++, next += strlen(next) + 1) strings[i] = next;
  int status = strings ? fortap_nc_put(file, own->variable, (int[]){own->first + 1}, &own->count, strings) : ENOMEM;
  free(strings);
  own->count = 0;
  own->strings.length = 0;
  return status;
}

int fortap_nc_write_strings(int file) {
  int status = fortap_nc_write_deferred(file);
  for (; !status && waiting_series; waiting_series = waiting_series->next) status = write_series(file, waiting_series);
  return status;
}
