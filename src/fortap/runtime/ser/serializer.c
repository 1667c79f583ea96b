/* Serializers and savepoints. Each field is in the files before the program goes on. */
#include "ser.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool fortap_serialbox_is_opening(void);

static ser_serializer *open_serializers;
static int status; /* as in Serialbox: neither on nor off before the first serializer */
static int verbosity;
static fortap_text scratch;

void ser_fatal(const char *format, ...) {
  va_list values;
  va_start(values, format);
  fputs("fortap: error: ", stderr);
  vfprintf(stderr, format, values);
  fputs(".\n", stderr);
  va_end(values);
  exit(1);
}

void *ser_must(void *memory) {
  if (!memory) ser_fatal("out of memory");
  return memory;
}

fortap_string ser_name_in(const void *descriptor) {
  fortap_string name = fortap_string_in(descriptor);
  while (name.length && name.bytes[name.length - 1] == ' ') name.length--;
  return name;
}

void fortap_ser_stop(const void *cause) { ser_fatal("%.*s", (int)ser_name_in(cause).length, ser_name_in(cause).bytes); }

void fortap_ser_switch(int on) { status = on ? 1 : -1; }

bool fortap_ser_is_on(void) { return status > 0; }

void fortap_ser_verbosity(int level) { verbosity = level; }

bool ser_is_active(const ser_serializer *serializer, const ser_savepoint *savepoint) {
  if (status < 0 || fortap_replaying) return false;
  if (!serializer) ser_fatal("the serializer is not open. Put `!$ser init` before the first data, and for reading give it prefix_ref");
  if (!savepoint->serial) ser_fatal("there is no savepoint. Put `!$ser savepoint` before the data");
  return true;
}

static void check(ser_serializer *serializer, int error) {
  if (!error || serializer->failure.length) return;
  fprintf(stderr, "fortap: warning: cannot capture to %s: %s. The program goes on; the capture is incomplete.\n",
          serializer->store.bytes, strerror(error));
  fortap_text_add(&serializer->failure, strerror(error));
  fortap_files_give_back(&serializer->files);
}

/* False if nothing more can be written. */
static bool open_files(ser_serializer *serializer) {
  if (serializer->mode == 'r') ser_fatal("the serializer for %s is open only for reading", serializer->store.bytes);
  if (fortap_forked() && !serializer->failure.length) {
    fputs("fortap: warning: a forked child process does not serialize.\n", stderr);
    fortap_text_add(&serializer->failure, "forked");
  }
  if (!serializer->files.data && !serializer->failure.length) {
    check(serializer, fortap_files_create(&serializer->files, &serializer->job, serializer->store.bytes, serializer->header.bytes));
    if (!serializer->failure.length) fortap_text_add(&serializer->catalog.stem, serializer->files.stem.bytes);
  }
  return !serializer->failure.length;
}

ser_catalog *ser_catalog_of(ser_serializer *serializer) {
  if (!serializer) ser_fatal("the serializer is not open");
  if (serializer->files.index_size > serializer->catalog.whole_size) ser_catalog_update(&serializer->catalog);
  return &serializer->catalog;
}

static void go_on_with_capture(ser_serializer *serializer) {
  ser_catalog *catalog = &serializer->catalog;
  if (catalog->is_archive)
    ser_fatal("cannot append to the Serialbox archive %s*. Convert it with `fortap convert --to native`", catalog->stem.bytes);
  /* With no first line there is nothing to add to. */
  int error = catalog->whole_size ? fortap_files_hold(&serializer->files, catalog->stem.bytes) : 0;
  if (error == EWOULDBLOCK)
    fprintf(stderr, "fortap: warning: another serializer is writing %s.index, so this one starts a new run.\n", catalog->stem.bytes);
  if (error == EWOULDBLOCK || !catalog->whole_size) {
    ser_catalog_free(catalog);
    return;
  }
  ser_catalog_update(catalog); /* another may have come and gone meanwhile */
  const char *problem = ser_catalog_problem(catalog);
  if (problem) fortap_text_add(&serializer->inherited, problem);
  check(serializer, error ? error : fortap_files_continue(&serializer->files, catalog->whole_size, catalog->whole_crc));
  serializer->pairs = catalog->last_pair;
}

/* Serialbox's users put the rank at the end of the prefix. Cuts it off. */
static bool take_rank(char *prefix, int64_t *rank) {
  char *last = strrchr(prefix, '_');
  const char *digits = last && strncmp(last, "_rank", 5) == 0 ? last + 5 : "";
  size_t length = strlen(digits);
  if (!length || length > 9 || strspn(digits, "0123456789") < length || (*digits == '0' && length > 1)) return false;
  *rank = atoi(digits);
  *last = '\0';
  return true;
}

static bool is_being_read(const ser_serializer *writer) {
  const ser_serializer *other = open_serializers;
  while (other && (other->mode != 'r' || other->place != writer->place)) other = other->next;
  return other;
}

static void start_serializer(ser_serializer *serializer, const char *directory, char *prefix) {
  fortap_job_from_environment(&serializer->job);
  bool named_rank = take_rank(prefix, &serializer->job.rank);
  if (strchr(prefix, '/')) ser_fatal("the prefix %s has a slash. Give the directory apart", prefix);
  fortap_text_add(&serializer->store, directory);
  fortap_text_add(&serializer->store, "/");
  fortap_text_add(&serializer->store, prefix);
  fortap_text_add(&serializer->store, ".fortap");
  fortap_text_add(&serializer->header, named_rank ? ",\"parallel\":true,\"joins\":true" : ",\"joins\":true");
  fortap_text_quoted(&serializer->header, ",\"prefix\":", fortap_string_of(prefix));
  if (serializer->store.failed || serializer->header.failed) ser_must(NULL);
  struct stat about = {0};
  stat(directory, &about);
  serializer->place = ser_key(fortap_key(about.st_dev, about.st_ino), fortap_string_of(prefix));
  /* Only a reader can make do with the files of another rank. */
  bool own_rank = named_rank || (serializer->mode == 'a' && serializer->job.rank >= 0);
  bool found = serializer->mode != 'w' && ser_catalog_find(&serializer->catalog, directory, prefix, &serializer->job, own_rank);
  if (serializer->mode == 'r' && !found)
    ser_fatal("%s has no capture or archive with the prefix %s%s", directory, prefix, named_rank ? " for this rank" : "");
  if (serializer->mode == 'a' && found) go_on_with_capture(serializer);
  /* An empty run keeps an older one from being taken for this, but must not hide a reference. */
  if (serializer->mode != 'r' && !is_being_read(serializer)) open_files(serializer);
}

ser_serializer *fortap_ser_open(const void *directory, const void *prefix, int mode) {
  if (fortap_serialbox_is_opening() || fortap_replaying) return NULL;
  fortap_string folder = ser_name_in(directory), name = ser_name_in(prefix);
  char *words[] = {ser_must(folder.length ? strndup(folder.bytes, folder.length) : strdup(".")), ser_must(strndup(name.bytes, name.length))};
  const char *disabled = getenv("SERIALBOX_SERIALIZATION_DISABLED");
  fortap_lock();
  if (!status) status = disabled && atoi(disabled) > 0 ? -1 : 1;
  if (mode != 'r' && mode != 'w' && mode != 'a') ser_fatal("a serializer's mode is r, w or a, not %c", mode);
  ser_serializer *serializer = ser_must(calloc(1, sizeof *serializer));
  serializer->mode = (char)mode;
  start_serializer(serializer, words[0], words[1]);
  serializer->next = open_serializers;
  open_serializers = serializer;
  fortap_unlock();
  free(words[0]);
  free(words[1]);
  return serializer;
}

int fortap_ser_mode(const ser_serializer *serializer) { return serializer ? serializer->mode : 'r'; }

void fortap_ser_close(ser_serializer *serializer) {
  ser_serializer **link = &open_serializers;
  fortap_lock();
  while (*link && *link != serializer) link = &(*link)->next;
  if (*link) {
    *link = serializer->next;
    fortap_ser_drop_levels(serializer);
    const char *problem = serializer->failure.length ? serializer->failure.bytes : serializer->inherited.bytes;
    if (serializer->files.index_size && !fortap_forked()) check(serializer, fortap_files_write_end(&serializer->files, problem));
    if (serializer->new_pairs && !serializer->failure.length && serializer->job.rank <= 0 && serializer->mode == 'w')
      fprintf(stderr, "fortap: wrote %lld savepoint%s to %.*s\n", (long long)serializer->new_pairs, serializer->new_pairs == 1 ? "" : "s",
              (int)(strrchr(serializer->files.stem.bytes, '/') - serializer->files.stem.bytes), serializer->files.stem.bytes);
    fortap_files_close(&serializer->files);
    ser_catalog_free(&serializer->catalog);
    void *parts[] = {serializer->job.identity.bytes, serializer->store.bytes, serializer->header.bytes, serializer->failure.bytes,
                     serializer->inherited.bytes, serializer->savepoints.slots, serializer->written.slots, serializer};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) free(parts[i]);
  }
  fortap_unlock();
}

static void keep(char *to, size_t room, fortap_text *text) {
  if (text->failed || text->length >= room) ser_fatal("a savepoint's name or metadata is too long. The limits are 256 and 14,000 bytes");
  memcpy(to, text->bytes, text->length + 1);
  text->length = 0;
}

void fortap_ser_savepoint(ser_savepoint *savepoint, const void *name, bool is_numbered) {
  static int64_t serial, number;
  fortap_lock();
  fortap_text_json(&scratch, ser_name_in(name));
  keep(savepoint->name, sizeof savepoint->name, &scratch);
  savepoint->serial = ++serial;
  savepoint->meta_length = is_numbered ? sprintf(savepoint->meta, "\"ID\":%lld", (long long)number++) : (*savepoint->meta = 0);
  savepoint->numbering = is_numbered ? ser_meta_key(fortap_string_of("ID"), strchr(savepoint->meta, ':') + 1) : 0;
  savepoint->identity = fortap_string_key(ser_name_in(name)) + savepoint->numbering;
  fortap_unlock();
}

void fortap_ser_label(ser_savepoint *savepoint, const void *key, const void *type, const void *value) {
  fortap_array scalar;
  if (!savepoint->serial) ser_fatal("metadata was given for a savepoint that was not created");
  fortap_lock();
  fortap_text_quoted(&scratch, savepoint->meta_length ? "," : "", ser_name_in(key));
  fortap_text_add(&scratch, ":");
  char *end = savepoint->meta + savepoint->meta_length, *json = end + scratch.length;
  fortap_add_scalar(&scratch, fortap_string_in(type), fortap_array_in(&scalar, value, NULL));
  keep(end, sizeof savepoint->meta - (size_t)savepoint->meta_length, &scratch);
  savepoint->meta_length += (int64_t)strlen(end);
  savepoint->identity += ser_meta_key(ser_name_in(key), json);
  fortap_unlock();
}

/* Metadata of a field, or with an empty name of the whole. */
void fortap_ser_inform(ser_serializer *serializer, const void *field, const void *key, const void *type, const void *value) {
  fortap_array scalar;
  if (fortap_replaying) return;
  if (!serializer) ser_fatal("the serializer is not open. Put `!$ser init` before the metadata");
  fortap_lock();
  if (open_files(serializer)) {
    fortap_text *line = fortap_files_start_line(&serializer->files, "");
    fortap_text_quoted(line, "{\"info\":{", ser_name_in(key));
    fortap_text_add(line, ":");
    fortap_add_scalar(line, fortap_string_in(type), fortap_array_in(&scalar, value, NULL));
    fortap_text_add(line, "}");
    if (ser_name_in(field).length) fortap_text_quoted(line, ",\"field\":", ser_name_in(field));
    fortap_text_add(line, "}");
    fortap_slot *last = ser_must(fortap_table_insert(&serializer->written, ser_key(ser_key(0, ser_name_in(field)), ser_name_in(key))));
    uint64_t content = fortap_string_key((fortap_string){line->bytes, line->length});
    if (last->number != content) check(serializer, fortap_files_write_line(&serializer->files));
    last->number = content;
  }
  fortap_unlock();
}

/* Adds to the savepoint, or if that has the field already, starts it again. */
static fortap_text *start_entry(ser_serializer *serializer, const ser_savepoint *savepoint, fortap_string name) {
  fortap_slot *known = ser_must(fortap_table_insert(&serializer->savepoints, fortap_key(savepoint->identity, (uint64_t)savepoint->serial)));
  fortap_text *line = fortap_files_start_line(&serializer->files, "");
  if (known->number && !fortap_table_find(&serializer->written, ser_key(known->number, name))) {
    fortap_text_number(line, "{\"more\":", (int64_t)known->number);
  } else {
    known->number = (uint64_t)++serializer->pairs;
    serializer->new_pairs++;
    fortap_text_add(line, "{\"savepoint\":");
    fortap_text_add(line, savepoint->name);
    fortap_text_add(line, ",\"meta\":{");
    fortap_text_add(line, savepoint->meta);
    fortap_text_number(line, "},\"pair\":", serializer->pairs);
  }
  ser_must(fortap_table_insert(&serializer->written, ser_key(known->number, name)));
  fortap_text_quoted(line, ",\"fields\":[{\"name\":", name);
  return line;
}

void ser_write(ser_serializer *serializer, const ser_savepoint *savepoint, const fortap_member *field) {
  fortap_stream stream;
  fortap_extent extent;
  if (!open_files(serializer)) return;
  fortap_text *line = start_entry(serializer, savepoint, field->name);
  if (field->reason.length) {
    fortap_text_quoted(line, ",\"missing\":", field->reason);
  } else {
    fortap_stream_of(&stream, &field->array);
    check(serializer, fortap_data_add(serializer->files.data, &stream, &extent));
    fortap_text_quoted(line, ",\"type\":", fortap_string_of(field->type));
    fortap_add_layout(line, &field->array);
    fortap_text_number(line, ",\"at\":", (int64_t)extent.offset);
    fortap_text_number(line, ",\"crc\":", extent.crc);
  }
  fortap_text_add(line, "}]}");
  if (!serializer->failure.length) check(serializer, fortap_files_commit(&serializer->files));
  if (verbosity) fprintf(stderr, "fortap: wrote \"%.*s\" at %s\n", (int)field->name.length, field->name.bytes, savepoint->name);
}

void ser_describe_field(fortap_member *field, const void *name, const void *type, const void *data) {
  fortap_member_init(field, ser_name_in(name), fortap_string_in(type));
  fortap_array_in(&field->array, data, NULL);
  fortap_describe_field(field, 1);
}

void fortap_ser_write(ser_serializer *serializer, const ser_savepoint *savepoint, const void *name, const void *type, const void *data) {
  fortap_member field;
  if (!ser_is_active(serializer, savepoint)) return;
  fortap_lock();
  ser_describe_field(&field, name, type, data);
  if (!field.array.address) field.reason = fortap_string_of("unallocated");
  else if (!field.reason.length && !fortap_array_plausible(&field.array)) field.reason = fortap_string_of("unreadable");
  ser_write(serializer, savepoint, &field);
  fortap_unlock();
}

__attribute__((constructor(102))) static void on_load(void) {
  fortap_start();
  fortap_may_be_idle = true;
}

__attribute__((destructor(102))) static void on_unload(void) {
  while (open_serializers) fortap_ser_close(open_serializers);
}
