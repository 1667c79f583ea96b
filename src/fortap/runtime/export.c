/* Hands fields to Serialbox or NetCDF, in a form that they can hold. The index says which
   stored array stands for which field, so that a reader can restore it. */
#include "export.h"
#include "run.h"

#include <errno.h>
#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { LONGEST_NAME = 150 };
enum { MARGIN = 1 << 20, SPARE_FILES = 8 }; /* for what a library writes beside the data */

void (*fortap_export_calls)(void *);
const char fortap_export_declined[] = "";

static const fortap_sink *sink; /* once it is open */
static bool declined;
static fortap_text run, prefix, early_lines;
static fortap_table forms, names, taken;
static int64_t slots, own_rank;
static const char no_memory[] = "out of memory";

/* A library may raise floating-point exceptions, which the program may trap or report. */
#define IN_LIBRARY(statement)  \
  do {                         \
    fenv_t before;             \
    feholdexcept(&before);     \
    fortap_in_library = true;  \
    statement;                 \
    fortap_in_library = false; \
    fesetenv(&before);         \
  } while (0)

static const char *or_failed_write(const char *problem) { return fortap_library_error ? strerror(fortap_library_error) : problem; }

void fortap_export_configure(const char *stem, const char *wanted_prefix, int64_t rank) {
  fortap_text_bytes(&run, stem, (size_t)(strrchr(stem, '/') - stem));
  fortap_text_add(&prefix, *wanted_prefix ? wanted_prefix : "capture");
  if (rank >= 0) fortap_text_number(&prefix, "_rank", own_rank = rank);
}

/* The library's own readers look in the store, not in its runs. So the store gets a link, named
   with the prefix between `before` and `after`, to the file of that name, or else to our own. */
void fortap_export_link(const char *before, const char *after, bool is_own) {
  static bool is_in_the_way; /* a real archive of the same name */
  char name[1024], target[2 * sizeof name], link[4096 + sizeof name];
  const char *last = strrchr(run.bytes, '/') + 1;
  struct stat about;
  snprintf(name, sizeof name, "%s%s%s", before, prefix.bytes, after);
  snprintf(link, sizeof link, "%.*s%s", (int)(last - run.bytes), run.bytes, name);
  if (is_own) snprintf(target, sizeof target, "%s/rank-%lld%s", last, (long long)own_rank, after);
  else snprintf(target, sizeof target, "%s/%s", last, name);
  is_in_the_way |= lstat(link, &about) == 0 && !S_ISLNK(about.st_mode);
  if (is_in_the_way) return;
  unlink(link);
  (void)!symlink(target, link);
}

/* Until the new run has an archive, the links would lead to that of the run before. */
void fortap_export_unlink(const char *store, const fortap_store_settings *settings, int64_t rank) {
  static const char *const ends[][2] = {{"", ".nc"}, {"MetaData-", ".json"}, {"ArchiveMetaData-", ".json"}};
  const char *name = *settings->prefix ? settings->prefix : "capture";
  bool is_netcdf = strcmp(settings->backend, "netcdf") == 0;
  char link[8192], target[4], suffix[32] = "";
  if (rank >= 0) snprintf(suffix, sizeof suffix, "_rank%lld", (long long)rank);
  for (int i = is_netcdf ? 0 : 1; i < (is_netcdf ? 1 : 3); i++) {
    snprintf(link, sizeof link, "%s/%s%s%s%s", store, ends[i][0], name, suffix, ends[i][1]);
    if (readlink(link, target, sizeof target) == sizeof target && memcmp(target, "run-", sizeof target) == 0) unlink(link);
  }
}

/* Whether the file that is named as for a link can grow by so much. To stop in time leaves
   files that the library's own readers can open, which a write that fails does not. */
const char *fortap_export_room(const char *before, const char *after, uint64_t bytes) {
  char path[8192];
  struct statvfs disk;
  struct rlimit limit;
  struct stat about;
  bytes += MARGIN;
  if (statvfs(run.bytes, &disk) == 0 && /* a file system that does not count gives totals of 0 */
      ((disk.f_blocks && (uint64_t)disk.f_bavail * disk.f_frsize < bytes) || (disk.f_files && disk.f_favail < SPARE_FILES)))
    return strerror(ENOSPC);
  if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur == RLIM_INFINITY) return NULL;
  snprintf(path, sizeof path, "%s/%s%s%s", run.bytes, before, prefix.bytes, after);
  return bytes + (stat(path, &about) ? 0 : (uint64_t)about.st_size) > limit.rlim_cur ? strerror(EFBIG) : NULL;
}

/* Both libraries refuse text that is not UTF-8. The index keeps the true bytes. */
void fortap_make_utf8(char *text, size_t length) {
  for (size_t at = 0; at < length; at++) {
    unsigned char first = (unsigned char)text[at], second = at + 1 < length ? (unsigned char)text[at + 1] : 0;
    size_t more = first < 0xc2 || first > 0xf4 ? 0 : first < 0xe0 ? 1 : first < 0xf0 ? 2 : 3, seen = 0;
    while (seen < more && at + seen + 1 < length && (text[at + seen + 1] & 0xc0) == 0x80) seen++;
    bool out_of_range = (first == 0xe0 && second < 0xa0) || (first == 0xed && second > 0x9f) ||
                        (first == 0xf0 && second < 0x90) || (first == 0xf4 && second > 0x8f);
    if (more && seen == more && !out_of_range) at += more;
    else if (first == 0 || first > 0x7f) text[at] = '?';
  }
}

/* Numbers each use of a key from 1. 0: out of memory. */
static uint64_t count_use(fortap_table *table, uint64_t key) {
  fortap_slot *slot = fortap_table_insert(table, key);
  return slot ? ++slot->number : 0;
}

/* A name that suits files and NetCDF, and that nothing else has. Lasts until the next call. */
const char *fortap_export_name(fortap_string wanted) {
  static fortap_text name;
  name.length = 0;
  fortap_text_bytes(&name, wanted.bytes, wanted.length < LONGEST_NAME ? wanted.length : LONGEST_NAME);
  if (name.failed) return NULL;
  if (name.bytes[0] == '#') name.bytes[0] = '_';
  uint64_t use = count_use(&names, fortap_string_key((fortap_string){name.bytes, name.length}));
  if (use != 1) fortap_text_number(&name, "@", (int64_t)use);
  return use && !name.failed ? name.bytes : NULL;
}

/* As Python shows it: without its owner, unless a leading `::` says that it needs one. */
static fortap_string shown(fortap_string name) {
  size_t from = 0;
  for (size_t at = 0; at + 1 < name.length && name.bytes[at] != '%' && name.bytes[at] != '('; at++)
    if (name.bytes[at] == ':' && name.bytes[at + 1] == ':' && (!from || name.bytes[0] != ':')) from = at + 2;
  return (fortap_string){name.bytes + from, name.length - from};
}

static void choose_numbers(fortap_form *form, const char *type, size_t size) {
  size_t part = strcmp(type, "complex") == 0 ? size / 2 : strcmp(type, "real") == 0 ? size : 0;
  bool is_text = strcmp(type, "character") == 0 || type[0] == 'u';
  if (type[0] == 'l') {
    *form = (fortap_form){.type = FORTAP_BOOL, .unit = size, .width = 1};
  } else if (part == 4 || part == 8) {
    *form = (fortap_form){.type = part == 4 ? FORTAP_REAL32 : FORTAP_REAL64, .unit = part, .width = part};
  } else if (type[0] == 'i' && size == 8) {
    *form = (fortap_form){.type = FORTAP_INT64, .unit = 8, .width = 8};
  } else {
    size_t unit = type[0] == 'u' ? (size_t)(type[3] - '0') : is_text ? 1 : size < 4 ? size : 4;
    int narrow = unit == 2 ? FORTAP_INT16 : is_text ? FORTAP_CHAR : FORTAP_INT8;
    bool widens = unit == 4 || !sink->is_netcdf;
    *form = (fortap_form){.type = widens ? FORTAP_INT32 : narrow, .unit = unit, .width = widens ? 4 : unit};
  }
  form->has_parts = is_text || form->unit < size;
}

static fortap_form *form_of(const fortap_member *member) {
  static fortap_text name;
  const fortap_array *array = &member->array;
  const char *type = member->type;
  uint64_t key = fortap_key(fortap_string_key(member->name), fortap_string_key(fortap_string_of(type)));
  key = fortap_key(key, 2 * array->element_size + (member->view == FORTAP_HIDDEN));
  for (int d = 0; d < array->rank; d++)
    key = fortap_key(fortap_key(key, (uint64_t)array->extent[d]), sink->is_netcdf ? (uint64_t)array->lower[d] : 0);
  fortap_slot *slot = fortap_table_insert(&forms, key);
  if (!slot || slot->pointer) return slot ? slot->pointer : NULL;
  fortap_form *form = malloc(sizeof *form);
  name.length = 0;
  fortap_text_bytes(&name, shown(member->name).bytes, shown(member->name).length);
  fortap_text_add(&name, member->view == FORTAP_HIDDEN ? "@entry" : "");
  const char *stored = name.failed ? NULL : fortap_export_name((fortap_string){name.bytes, name.length});
  if (!form || !stored) return free(form), NULL;
  choose_numbers(form, type, array->element_size);
  if (!(form->name = strdup(stored))) return free(form), NULL;
  form->variable = -1;
  form->shape[0] = (int64_t)(array->element_size / form->unit);
  form->lower[0] = 1;
  form->rank = form->has_parts + array->rank;
  memcpy(form->shape + form->has_parts, array->extent, (size_t)array->rank * sizeof(int64_t));
  memcpy(form->lower + form->has_parts, array->lower, (size_t)array->rank * sizeof(int64_t));
  return slot->pointer = form;
}

/* Copies `count` of the field's numbers, from the one at `first` on, as they are stored. */
void fortap_export_pack(const fortap_form *form, const fortap_stream *stream, size_t first, size_t count, char *to) {
  char piece[4096];
  size_t unit = form->unit, step = sizeof piece / unit;
  if (unit == form->width && form->type != FORTAP_BOOL) {
    fortap_stream_copy(stream, first * unit, count * unit, to);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    if (i % step == 0) fortap_stream_copy(stream, (first + i) * unit, (count - i < step ? count - i : step) * unit, piece);
    const char *number = piece + i % step * unit;
    if (form->type == FORTAP_BOOL) {
      to[i] = 0;
      for (size_t byte = 0; byte < unit; byte++) to[i] |= number[byte] != 0;
    } else {
      int16_t half;
      if (unit == 2) memcpy(&half, number, 2);
      int32_t wide = unit == 2 ? half : form->has_parts ? (uint8_t)*number : (int8_t)*number;
      memcpy(to + 4 * i, &wide, 4);
    }
  }
}

static const char *open_sink(const fortap_sink *wanted) {
  const char *problem = run.failed || prefix.failed || early_lines.failed ? no_memory : NULL;
  if (problem) return problem;
  fortap_watch_library(true);
  IN_LIBRARY(problem = wanted->open(run.bytes, prefix.bytes));
  if ((declined = problem == fortap_export_declined) || problem) {
    fortap_watch_library(false);
    return declined ? NULL : or_failed_write(problem);
  }
  sink = wanted;
  atexit(fortap_store_close); /* the library has just arranged to shut down at exit, and this runs before */
  return fortap_export_line((fortap_string){early_lines.bytes, early_lines.length});
}

/* `head` is the start of the savepoint's line. */
const char *fortap_export_begin(const fortap_backend *backend, fortap_exported *savepoint, const char *head) {
  static fortap_text name;
  const char *problem = NULL;
  fortap_export_calls = backend->calls;
  if (!run.length || (sink && sink != backend->sink)) return "the program mixes objects for two backends";
  if (!sink && !declined) problem = open_sink(backend->sink);
  if (!sink || problem) return problem;
  savepoint->slot = sink->is_netcdf ? slots++ : -1;
  fortap_string text = fortap_json_string(fortap_json_get(head, "savepoint"), &name);
  IN_LIBRARY(problem = sink->begin(savepoint, text, fortap_json_get(head, "meta")));
  return or_failed_write(problem);
}

/* Adds to `place` the keys by which a reader finds it, if the library took it. */
const char *fortap_export_field(const fortap_backend *backend, fortap_exported *savepoint,
                                const fortap_member *member, fortap_text *place) {
  fortap_stream stream;
  fortap_stream_of(&stream, &member->array);
  /* Hidden bytes would puzzle Serialbox's readers, but a NetCDF file must be whole by itself. */
  if (!sink || !stream.size || (member->view == FORTAP_HIDDEN && !sink->is_netcdf)) return NULL;
  fortap_form *form = form_of(member);
  if (!form) return no_memory;
  if (!sink->holds(form)) {
    if (count_use(&taken, fortap_key((uintptr_t)form, 0)) == 1)
      fprintf(stderr, "fortap: warning: %s is too large for %s, so only fortap can read it.\n", form->name, sink->library);
    return NULL;
  }
  if (savepoint->slot < 0) savepoint->slot = slots++;
  if (count_use(&taken, fortap_key((uintptr_t)form, (uint64_t)savepoint->slot + 1)) != 1) return NULL;
  const char *problem;
  uint32_t crc = 0;
  fortap_export_calls = backend->calls;
  IN_LIBRARY(problem = sink->write(savepoint, form, &stream, &crc));
  fortap_text_quoted(place, ",\"in\":", fortap_string_of(form->name));
  fortap_text_number(place, ",\"slot\":", savepoint->slot);
  fortap_text_number(place, ",\"crc\":", crc);
  return place->failed ? no_memory : or_failed_write(problem);
}

const char *fortap_export_line(fortap_string line) {
  const char *problem = NULL;
  if (!sink && run.length && !declined) fortap_text_bytes(&early_lines, line.bytes, line.length);
  if (sink && sink->line) IN_LIBRARY(problem = sink->line(line));
  return or_failed_write(problem);
}

void fortap_export_release(const fortap_backend *backend, fortap_exported *savepoint) {
  fortap_export_calls = backend->calls;
  if (sink && savepoint->handle) sink->release(savepoint);
}

void fortap_export_close(void) {
  if (sink) IN_LIBRARY(sink->close());
  if (sink) fortap_watch_library(false);
  sink = NULL;
  declined = true;
}
