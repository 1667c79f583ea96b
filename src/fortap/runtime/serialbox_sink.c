/* The serialbox and pp_ser backends. The calls of the library are in generated Fortran, so that
   the runtime builds without it; this tells that code what to do, one step at a time. */
#include "export.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { /* as in fortap_serialbox.f90 */
  enum { OPEN = 1, SAVEPOINT, META, FIELD, RELEASE, CLOSE } step;
  int type, rank, shape[4];
  int name_length, text_length;
  const char *name, *text;
  void *data, *serializer, *savepoint;
  int64_t integer;
  double real;
} request;

static void *serializer;
static bool is_opening, is_stand_in;

static void *ask(request asked, fortap_string name, fortap_string text) {
  asked.name = name.bytes, asked.name_length = (int)name.length;
  asked.text = text.bytes, asked.text_length = (int)text.length;
  asked.serializer = serializer;
  fortap_export_calls(&asked);
  serializer = asked.serializer;
  return asked.savepoint;
}

static const fortap_string nothing = {"", 0};

/* fortap's own m_serialize asks this: to go through it would only come back to the runtime. */
bool fortap_serialbox_is_opening(void) { return is_stand_in = is_opening; }

static const char *open_archive(const char *run, const char *prefix) {
  const char *problem = fortap_export_room("MetaData-", ".json", 0);
  if (problem) return problem;
  is_opening = true;
  ask((request){.step = OPEN}, fortap_string_of(prefix), fortap_string_of(run));
  is_opening = false;
  if (is_stand_in) {
    fputs("fortap: the program was not compiled against Serialbox itself, so the capture is native.\n", stderr);
    return fortap_export_declined;
  }
  if (!serializer) return "the !$ser directives are not in effect; run pp_ser.py, and compile with -DSERIALIZE";
  fortap_export_link("MetaData-", ".json", false);
  fortap_export_link("ArchiveMetaData-", ".json", false);
  fortap_export_link("fortap-", ".index", true);
  fortap_export_link("fortap-", ".data", true);
  return NULL;
}

static void add_meta(fortap_exported *savepoint, fortap_string key, fortap_value value) {
  if ((value.type == FORTAP_REAL32 || value.type == FORTAP_REAL64) && !isfinite(value.real)) {
    value.type = FORTAP_STRING; /* Serialbox would write it in a way that it cannot read */
    value.text = fortap_string_of(isnan(value.real) ? "nan" : value.real > 0 ? "inf" : "-inf");
  } else if (value.type == FORTAP_STRING) {
    fortap_make_utf8((char *)value.text.bytes, value.text.length);
  }
  request asked = {META, value.type, .savepoint = savepoint->handle, .integer = value.integer, .real = value.real};
  ask(asked, key, value.text);
}

static const char *begin(fortap_exported *savepoint, fortap_string name, const char *meta) {
  static fortap_table seen;
  static fortap_text key;
  uint64_t identity = fortap_string_key(name);
  fortap_value value;
  savepoint->handle = ask((request){.step = SAVEPOINT}, name, nothing);
  for (fortap_json items = {.at = meta}; fortap_json_next(&items) && fortap_json_value(items.value, &value);) {
    add_meta(savepoint, fortap_json_string(items.key, &key), value);
    identity = fortap_key(identity, fortap_string_key((fortap_string){items.key, (size_t)(fortap_json_end(items.value) - items.key)}));
  }
  fortap_slot *slot = fortap_table_insert(&seen, identity);
  if (!slot) return "out of memory";
  if (slot->number++) /* Serialbox would merge the two */
    add_meta(savepoint, fortap_string_of("__repeat"), (fortap_value){FORTAP_INT32, (int64_t)slot->number, 0, nothing});
  return NULL;
}

static size_t count_of(const fortap_form *form) {
  size_t count = 1;
  for (int d = 0; d < form->rank; d++) count *= (size_t)form->shape[d];
  return count;
}

static bool holds(const fortap_form *form) { return count_of(form) * form->width <= INT32_MAX; }

static const char *write_field(const fortap_exported *savepoint, fortap_form *form, const fortap_stream *stream, uint32_t *crc) {
  request asked = {FIELD, form->type, form->rank < 1 ? 1 : form->rank > 4 ? 4 : form->rank, {1, 1, 1, 1}, .savepoint = savepoint->handle};
  size_t count = count_of(form);
  for (int d = 0; d < form->rank; d++) asked.shape[d < 4 ? d : 3] *= (int)form->shape[d];
  char file[256] = "_";
  const char *problem = fortap_export_room("", strcat(strcat(file, form->name), ".dat"), count * form->width);
  if (problem || (problem = fortap_export_room("MetaData-", ".json", 0))) return problem;
  if (!(asked.data = malloc(count * form->width))) return "out of memory";
  fortap_export_pack(form, stream, 0, count, asked.data);
  *crc = fortap_crc32c(0, asked.data, count * form->width);
  ask(asked, fortap_string_of(form->name), nothing);
  free(asked.data);
  if (form->variable++ < 0) fortap_export_link("", file, false);
  return NULL;
}

static void release(fortap_exported *savepoint) { ask((request){RELEASE, .savepoint = savepoint->handle}, nothing, nothing); }

static void close_archive(void) { ask((request){.step = CLOSE}, nothing, nothing); }

void fortap_use_serialbox(void (*calls)(void *)) {
  static const fortap_sink sink = {"Serialbox", false, open_archive, begin, holds, write_field, NULL, release, close_archive};
  fortap_plan_backend((fortap_backend){&sink, calls});
}
