/* The netcdf backend: one file, with a variable for each field and a record for each savepoint.
   A record that a field lacks takes no space. */
#include "netcdf_sink.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLAB = 1 << 20, PIECE = 32 << 10 };
enum { BOOKKEEPING = 8 << 10 }; /* at most, for one field in the file */
enum { MOST_UNFLUSHED = 64 << 20 };
enum { TIME_PER_FLUSH_TIME = 20, FLUSH_CREDIT = 250000000 /* nanoseconds that count in advance */ };

static int file, group, records, names, index_variable, index_size;
static char *slab;
static uint64_t unflushed;
static fortap_text waiting_lines;
static bool has_savepoints;
static int64_t next_flush;

static const char *explained(int status) {
  static char text[128] = "NetCDF says: ";
  if (status > 0) return strerror(status); /* the library's own are negative */
  if (status) fortap_nc_explain(status, text + strlen("NetCDF says: "));
  return status ? text : NULL;
}

static const char *open_file(const char *run, const char *prefix) {
  char path[8192];
  const char *problem = fortap_export_room("", ".nc", 0);
  if (problem) return problem;
  int bytes, status = (slab = malloc(SLAB)) && fortap_export_name(fortap_string_of("savepoint")) ? 0 : ENOMEM;
  snprintf(path, sizeof path, "%s/%s.nc", run, prefix);
  if (!status) status = fortap_nc_create(path, &file, &group);
  if (!status) status = fortap_nc_dimension(file, "savepoint", 0, &records);
  if (!status) status = fortap_nc_define(file, "savepoint", FORTAP_STRING, 1, &records, (int[]){64}, &names);
  if (!status) status = fortap_nc_dimension(group, "byte", 0, &bytes);
  if (!status) status = fortap_nc_define(group, "index", FORTAP_CHAR, 1, &bytes, (int[]){1 << 14}, &index_variable);
  if (!status) status = fortap_journal_open(path);
  if (!status) fortap_export_link("", ".nc", false);
  return explained(status);
}

static int put_meta(const fortap_exported *savepoint, fortap_string key, fortap_value value) {
  static fortap_table variables;
  char name[128];
  fortap_slot *slot = fortap_table_insert(&variables, fortap_key(fortap_string_key(key), value.type));
  int status = slot ? 0 : ENOMEM, variable = slot ? (int)slot->number : 0;
  if (!status && !variable) {
    snprintf(name, sizeof name, "meta.%s", key.bytes);
    const char *stored = fortap_export_name(fortap_string_of(name));
    status = stored ? fortap_nc_define(file, stored, value.type, 1, &records, (int[]){64}, &variable) : ENOMEM;
    slot->number = (uint64_t)variable;
  }
  if (status) return status;
  fortap_make_utf8((char *)value.text.bytes, value.text.length);
  if (value.type == FORTAP_STRING) return fortap_nc_defer_string(variable, savepoint->slot, value.text.bytes);
  const fortap_string as[] = {[FORTAP_BOOL] = {(char *)&(int8_t){(int8_t)value.integer}, 1}, {(char *)&(int32_t){(int32_t)value.integer}, 4},
                              {(char *)&value.integer, 8}, {(char *)&(float){(float)value.real}, 4}, {(char *)&value.real, 8}};
  fortap_nc_box box = {variable, {(int)savepoint->slot + 1}, {1}};
  if (fortap_nc_defer(&box, as[value.type]) || (status = fortap_nc_write_deferred(file))) return status;
  return fortap_nc_put(file, variable, box.start, box.count, as[value.type].bytes);
}

static const char *begin(fortap_exported *savepoint, fortap_string name, const char *meta) {
  static fortap_text key;
  fortap_value value;
  const char *problem = fortap_export_room("", ".nc", 0);
  if (problem) return problem;
  has_savepoints = true;
  int status = fortap_nc_defer_string(names, savepoint->slot, name.bytes);
  for (fortap_json items = {.at = meta}; !status && fortap_json_next(&items) && fortap_json_value(items.value, &value);)
    status = put_meta(savepoint, fortap_json_string(items.key, &key), value);
  return explained(status);
}

static bool holds(const fortap_form *form) {
  for (int d = 0; d < form->rank; d++)
    if (form->shape[d] > INT32_MAX) return false;
  return form->rank < FORTAP_MAX_RANK;
}

/* Named for its position and bounds, so that arrays on the same grid share it. */
static int dimension_of(const fortap_form *form, int d, int *id) {
  static fortap_table dimensions;
  char name[96];
  long long low = form->lower[d], high = low + form->shape[d] - 1;
  if (d < form->has_parts) snprintf(name, sizeof name, "part.%lld", high);
  else snprintf(name, sizeof name, "dim%d.%lld..%lld", d + !form->has_parts, low, high);
  fortap_slot *slot = fortap_table_insert(&dimensions, fortap_string_key(fortap_string_of(name)));
  if (!slot) return ENOMEM;
  *id = (int)slot->number;
  int status = *id ? 0 : fortap_nc_dimension(file, name, (int)form->shape[d], id);
  slot->number = (uint64_t)*id;
  return status;
}

/* The shape of a slab: whole leading dimensions and an even share of the next, whose number it gives. */
static int slab_shape(const fortap_form *form, int *chunk) {
  int64_t room = SLAB / (int64_t)form->width;
  int split = form->rank;
  for (int d = 0; d <= form->rank; d++) {
    int64_t extent = d < form->rank ? form->shape[d] : 1, slabs = (extent + room - 1) / room;
    chunk[d] = (int)((extent + slabs - 1) / slabs);
    if (slabs > 1 && split == form->rank) split = d;
    room = slabs > 1 ? 1 : room / extent;
  }
  return split;
}

static int define(fortap_form *form, const int *chunk) {
  int dimensions[MOST_DIMENSIONS], status = 0, rank = form->rank - form->has_parts;
  for (int d = 0; d < form->rank && !status; d++) status = dimension_of(form, d, &dimensions[d]);
  dimensions[form->rank] = records;
  if (!status) status = fortap_nc_define(file, form->name, form->type, form->rank + 1, dimensions, chunk, &form->variable);
  if (!status && rank) status = fortap_nc_lower_bounds(file, form->variable, rank, form->lower + form->has_parts);
  if (!status) fortap_nc_defined(form->variable);
  return status;
}

static int put_slab(const fortap_nc_box *box, fortap_string bytes, int64_t padded, int64_t *at) {
  int status = fortap_nc_write_deferred(file);
  int64_t size = fortap_journal_file_size();
  if (!status) status = fortap_nc_put(file, box->variable, box->start, box->count, bytes.bytes);
  if (!status) *at = fortap_journal_find(bytes, padded, size);
  return status;
}

static const char *write_field(const fortap_exported *savepoint, fortap_form *form, const fortap_stream *stream, uint32_t *crc) {
  int chunk[MOST_DIMENSIONS], split = slab_shape(form, chunk);
  uint64_t slab_bytes = form->width, slabs = 1; /* the last along a dimension is stored whole */
  for (int d = 0; d < form->rank; d++) {
    slab_bytes *= (uint64_t)chunk[d];
    slabs *= (uint64_t)((form->shape[d] + chunk[d] - 1) / chunk[d]);
  }
  const char *problem = fortap_export_room("", ".nc", slabs * slab_bytes + unflushed);
  if (problem) return problem;
  unflushed += BOOKKEEPING;
  int status = form->variable < 0 ? define(form, chunk) : 0;
  fortap_nc_box box = {.variable = form->variable};
  int *start = box.start, *count = box.count;
  for (size_t done = 0, length; !status && done < stream->size / form->unit; done += length) {
    size_t rest = done;
    length = 1;
    for (int d = 0; d < form->rank; rest /= (size_t)form->shape[d++]) {
      int64_t at = (int64_t)(rest % (size_t)form->shape[d]);
      start[d] = (int)at + 1;
      count[d] = d == split && form->shape[d] - at < chunk[d] ? (int)(form->shape[d] - at) : chunk[d];
      length *= (size_t)count[d];
    }
    start[form->rank] = (int)savepoint->slot + 1;
    count[form->rank] = 1;
    for (size_t at = 0, part; at < length; at += part) { /* checksummed while it is in the cache */
      part = length - at < PIECE / form->width ? length - at : PIECE / form->width;
      fortap_export_pack(form, stream, done + at, part, slab + at * form->width);
      *crc = fortap_crc32c(*crc, slab + at * form->width, part * form->width);
    }
    fortap_string bytes = {slab, length * form->width};
    int64_t at = IN_JOURNAL;
    if (slabs > 1 || !fortap_nc_defer(&box, bytes)) status = put_slab(&box, bytes, (int64_t)slab_bytes, &at);
    if (!status) status = fortap_journal_slab(savepoint->slot, form->name, bytes, at);
  }
  return explained(status);
}

/* The file holds a copy of the index, and so needs no other. */
static int flush(bool closing) {
  int length = (int)waiting_lines.length, status = fortap_nc_write_strings(file);
  if (!status && length) status = fortap_nc_put(group, index_variable, (int[]){index_size + 1}, &length, waiting_lines.bytes);
  int flushed = fortap_nc_flush(file, closing);
  index_size += length;
  waiting_lines.length = unflushed = 0;
  return status ? status : flushed;
}

/* Flushing only serves other readers of an unfinished file, so it gets a small share of the time. */
static int flush_if_due(void) {
  int64_t start = fortap_nanoseconds();
  if (!has_savepoints || (start + FLUSH_CREDIT < next_flush && unflushed < MOST_UNFLUSHED)) return 0;
  int status = flush(false);
  next_flush = (next_flush > start ? next_flush : start) + (fortap_nanoseconds() - start) * TIME_PER_FLUSH_TIME;
  return status;
}

static const char *add_line(fortap_string line) {
  if (line.length + waiting_lines.length > (size_t)(INT32_MAX - 1 - index_size)) return "the index is too long for NetCDF";
  fortap_text_bytes(&waiting_lines, line.bytes, line.length);
  unflushed += line.length;
  int status = waiting_lines.failed ? ENOMEM : fortap_journal_line(line);
  return explained(status ? status : flush_if_due());
}

static void close_file(void) { fortap_journal_close(flush(true) == 0); }

void fortap_use_netcdf(void) {
  static const fortap_sink sink = {"NetCDF", true, open_file, begin, holds, write_field, add_line, NULL, close_file};
  fortap_plan_backend((fortap_backend){&sink, NULL});
}
