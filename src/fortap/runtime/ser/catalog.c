/* Reads what a native capture or a Serialbox archive holds, for programs that read one back. */
#include "ser.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct ser_block {
  struct ser_block *next;
  _Alignas(max_align_t) char bytes[];
};

typedef struct {
  ser_entry *first, *last, *unread;
} list;

static fortap_text scratch;

static void *allocate(ser_catalog *catalog, size_t size) {
  struct ser_block *block = ser_must(calloc(1, sizeof *block + size));
  block->next = catalog->blocks;
  catalog->blocks = block;
  return block->bytes;
}

void ser_catalog_free(ser_catalog *catalog) {
  for (struct ser_block *next; catalog->blocks; catalog->blocks = next) {
    next = catalog->blocks->next;
    free(catalog->blocks);
  }
  void *parts[] = {catalog->stem.bytes, catalog->fields.slots, catalog->infos.slots, catalog->lists.slots, catalog->pairs.slots,
                   catalog->crcs.slots};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) free(parts[i]);
  *catalog = (ser_catalog){0};
}

static fortap_string read_from(ser_catalog *catalog, const char *path, size_t from) {
  struct stat about;
  FILE *file = fopen(path, "rbe");
  if (!file || fstat(fileno(file), &about) || fseeko(file, (off_t)from, SEEK_SET)) ser_fatal("cannot read %s: %s", path, strerror(errno));
  size_t size = (size_t)about.st_size > from ? (size_t)about.st_size - from : 0;
  char *text = size ? allocate(catalog, size + 1) : "";
  size = size ? fread(text, 1, size, file) : 0;
  fclose(file);
  return (fortap_string){text, size};
}

static fortap_slot *slot_for(fortap_table *table, uint64_t key) { return ser_must(fortap_table_insert(table, key)); }

static uint64_t key_of(uint64_t key, const char *json_string) { return ser_key(key, fortap_json_string(json_string, &scratch)); }

/* A savepoint's identity adds these to the key of its name, so their order does not count. */
uint64_t ser_meta_key(fortap_string key, const char *json) {
  fortap_value value;
  uint64_t bits = 0, name = fortap_string_key(key);
  if (!fortap_json_value(json, &value)) return name;
  memcpy(&bits, &value.real, sizeof bits);
  return ser_key(fortap_key(fortap_key(name, bits), (uint64_t)value.integer), value.text);
}

static uint64_t identity_of(const char *name, const char *meta) {
  uint64_t identity = fortap_string_key(fortap_json_string(name, &scratch));
  for (fortap_json items = {.at = meta}; meta && *meta == '{' && fortap_json_next(&items);)
    identity += ser_meta_key(fortap_json_string(items.key, &scratch), items.value);
  return identity;
}

static void add_infos(ser_catalog *catalog, const char *field, const char *infos, bool replaces) {
  uint64_t owner = key_of(0, field);
  for (fortap_json items = {.at = infos}; infos && *infos == '{' && fortap_json_next(&items);) {
    fortap_slot *slot = slot_for(&catalog->infos, key_of(owner, items.key));
    if (replaces || !slot->pointer) slot->pointer = (void *)items.value;
  }
}

static void add_entry(ser_catalog *catalog, uint64_t key, const char *json, int64_t offset, int64_t number) {
  fortap_slot *slot = slot_for(&catalog->lists, key);
  list *entries = slot->pointer ? slot->pointer : (slot->pointer = allocate(catalog, sizeof *entries));
  ser_entry *entry = allocate(catalog, sizeof *entry);
  const fortap_slot *crc = fortap_table_find(&catalog->crcs, key);
  *entry = (ser_entry){NULL, json, offset, number, crc ? (int64_t)crc->number : -1};
  *(entries->last ? &entries->last->next : &entries->first) = entry;
  entries->last = entry;
  if (!entries->unread) entries->unread = entry;
}

/* Why a capture is incomplete, or NULL. Lasts until the next call here. */
const char *ser_catalog_problem(const ser_catalog *catalog) {
  const char *error = fortap_json_get(catalog->end, "error");
  if (error) return fortap_json_string(error, &scratch).bytes;
  return catalog->end || (catalog->is_archive && !catalog->has_index) ? NULL : "an earlier program was killed, or the index was cut off";
}

/* A field that was written several times at the same savepoint is read in the same order. One that
   was written once can be read again, unless its later values may have been lost. */
const ser_entry *ser_catalog_next(ser_catalog *catalog, const ser_savepoint *savepoint, fortap_string name, bool may_be_cut) {
  const fortap_slot *slot = fortap_table_find(&catalog->lists, ser_key(savepoint->identity, name));
  list *entries = slot ? slot->pointer : NULL;
  if (!entries || (entries->first == entries->last && !may_be_cut)) return entries ? entries->first : NULL;
  const ser_entry *entry = entries->unread;
  if (entry) entries->unread = entry->next;
  return entry;
}

/* A savepoint that comes again has other metadata in the archive, so only the first can be read. */
static void add_crc(ser_catalog *catalog, uint64_t identity, const char *field) {
  const char *name = fortap_json_get(field, "in");
  uint64_t key = name ? key_of(identity, name) : 0;
  if (name && !fortap_table_find(&catalog->crcs, key))
    slot_for(&catalog->crcs, key)->number = (uint64_t)fortap_json_integer(fortap_json_get(field, "crc"), -1);
}

static void add_line(ser_catalog *catalog, const char *line) {
  const char *name = fortap_json_get(line, "savepoint"), *fields = fortap_json_get(line, "fields");
  if (line[2] == 'i') add_infos(catalog, fortap_json_get(line, "field"), fortap_json_get(line, "info"), true);
  if (!fields) return;
  int64_t pair = fortap_json_integer(fortap_json_get(line, name ? "pair" : "more"), 0);
  fortap_slot *savepoint = slot_for(&catalog->pairs, fortap_key((uint64_t)pair, 1));
  if (name) savepoint->number = identity_of(name, fortap_json_get(line, "meta"));
  if (pair > catalog->last_pair) catalog->last_pair = pair;
  for (fortap_json items = {.at = fields}; fortap_json_next(&items);) {
    const char *field = fortap_json_get(items.value, "name");
    if (catalog->is_archive) add_crc(catalog, savepoint->number, items.value);
    if (catalog->is_archive || fortap_json_get(items.value, "hidden")) continue;
    add_entry(catalog, key_of(savepoint->number, field), items.value, 0, 0);
    if (fortap_json_get(items.value, "type")) slot_for(&catalog->fields, key_of(0, field))->pointer = (void *)items.value;
  }
}

/* Takes in the whole lines that the index has gained, but not a last line. */
static void read_index(ser_catalog *catalog, const char *path) {
  char *end;
  fortap_string text = read_from(catalog, path, catalog->whole_size);
  const char *line = text.bytes;
  catalog->end = NULL;
  for (; (end = memchr(line, '\n', text.length - (size_t)(line - text.bytes))); line = end + 1) {
    if (end - line < 11 || strtoul(end - 8, NULL, 16) != fortap_crc32c(0, line, (size_t)(end - line) - 9))
      ser_fatal("%s is damaged. Restore it, or capture again", path);
    *end = '\0'; /* so that an open bracket cannot make each line a search of all that follow */
    if (!catalog->whole_size &&
        (fortap_json_integer(fortap_json_get(line, "version"), 0) > 4 || !strstr(line, *(const char *)&(int){1} ? "little" : "big")))
      ser_fatal("%s has a later format version or another byte order than this program", path);
    if (strncmp(line, "{\"end\"", 6) == 0) {
      if (fortap_json_integer(fortap_json_get(catalog->end = line, "index_crc"), -1) == catalog->whole_crc) return;
      ser_fatal("%s is damaged: lines were lost, added or moved. Restore it, or capture again", path);
    }
    add_line(catalog, line);
    catalog->whole_crc = fortap_crc32c(fortap_crc32c(catalog->whole_crc, line, (size_t)(end - line)), "\n", 1);
    catalog->whole_size += (size_t)(end - line) + 1;
  }
}

void ser_catalog_update(ser_catalog *catalog) {
  char path[8192];
  if (catalog->is_archive || !catalog->stem.length) return;
  snprintf(path, sizeof path, "%s.index", catalog->stem.bytes);
  read_index(catalog, path);
}

static const char *read_json(ser_catalog *catalog, const char *path) {
  const char *text = strchr(read_from(catalog, path, 0).bytes, '{');
  if (!fortap_json_end(text)) ser_fatal("%s is cut off, or not JSON. Restore it", path);
  return text;
}

static const char *object_in(const char *object, const char *key) {
  const char *value = fortap_json_get(object, key);
  return value && *value == '{' ? value : "";
}

/* The key of each field's name and number there -> its offset */
static void read_offsets(ser_catalog *catalog, const char *path, fortap_table *offsets) {
  const char *archive = read_json(catalog, path);
  if (!fortap_string_is(fortap_json_string(fortap_json_get(archive, "archive_name"), &scratch), "Binary"))
    ser_fatal("%s is not of a Binary archive. Convert it with `fortap convert --to native`", path);
  for (fortap_json fields = {.at = object_in(archive, "fields_table")}; fortap_json_next(&fields);) {
    uint64_t field = key_of(0, fields.key), number = 0;
    for (fortap_json places = {.at = fields.value}; fortap_json_next(&places);) {
      fortap_json place = {.at = places.value};
      int64_t offset = fortap_json_next(&place) ? fortap_json_integer(place.value, -1) : -1;
      slot_for(offsets, fortap_key(field, number++))->number = (uint64_t)offset;
    }
  }
}

static void read_archive(ser_catalog *catalog, const char *path, const char *archive_path) {
  fortap_table offsets = {0};
  const char *meta = read_json(catalog, path), *vector = fortap_json_get(meta, "savepoint_vector");
  read_offsets(catalog, archive_path, &offsets);
  add_infos(catalog, NULL, fortap_json_get(meta, "global_meta_info"), false); /* the index is checked, and goes first */
  for (fortap_json fields = {.at = object_in(meta, "field_map")}; fortap_json_next(&fields);) {
    slot_for(&catalog->fields, key_of(0, fields.key))->pointer = (void *)fields.value;
    add_infos(catalog, fields.key, fortap_json_get(fields.value, "meta_info"), false);
  }
  fortap_json savepoints = {.at = fortap_json_get(vector, "savepoints")};
  fortap_json contents = {.at = fortap_json_get(vector, "fields_per_savepoint")};
  while (fortap_json_next(&savepoints) && fortap_json_next(&contents)) {
    uint64_t identity = identity_of(fortap_json_get(savepoints.value, "name"), fortap_json_get(savepoints.value, "meta_info"));
    fortap_json named = {.at = contents.value};
    if (!fortap_json_next(&named) || *named.value != '{') continue;
    for (fortap_json fields = {.at = named.value}; fortap_json_next(&fields);) {
      uint64_t field = key_of(0, fields.key), number = (uint64_t)fortap_json_integer(fields.value, -1);
      const fortap_slot *about = fortap_table_find(&catalog->fields, field);
      const fortap_slot *place = fortap_table_find(&offsets, fortap_key(field, number));
      if (!about || !place || (int64_t)place->number < 0) ser_fatal("%s and %s do not agree on %s", path, archive_path, scratch.bytes);
      add_entry(catalog, key_of(identity, fields.key), about->pointer, (int64_t)place->number, (int64_t)number);
    }
  }
  free(offsets.slots);
}

/* The only rank of a run, or -1. */
static long long sole_rank(const char *run) {
  long long rank = -1, number, count = 0;
  DIR *directory = opendir(run);
  for (struct dirent *entry; directory && (entry = readdir(directory));)
    if (strstr(entry->d_name, ".index") && sscanf(entry->d_name, "rank-%lld", &number) == 1 && count++ == 0) rank = number;
  if (directory) closedir(directory);
  return count == 1 ? rank : -1;
}

/* In the newest run, unless that is one which other ranks of this job have just begun. */
static bool find_index(char *path, size_t size, const char *store, const fortap_job *job, bool named_rank, struct stat *about) {
  for (long long run = fortap_job_last_run(store); run > 0; run--) {
    int length = snprintf(path, size, "%s/run-%lld", store, run);
    bool is_own = fortap_job_has_run(job, store, run);
    long long ranks[] = {job->rank < 0 ? 0 : job->rank, named_rank || is_own ? -1 : sole_rank(path)};
    for (int i = 0; i < 2 && (size_t)length + 64 < size; i++) {
      snprintf(path + length, 64, "/rank-%lld.index", ranks[i]);
      if (stat(path, about) == 0) return true;
    }
    if (!is_own) break;
  }
  return false;
}

/* fortap keeps checksums beside an archive that it wrote: under the prefix, or in a run under the rank. */
static void read_index_beside(ser_catalog *catalog, const char *directory, const char *name, long long rank) {
  char path[8192];
  snprintf(path, sizeof path, "%s/fortap-%s.index", directory, name);
  if (access(path, F_OK)) snprintf(path, sizeof path, "%s/rank-%lld.index", directory, rank);
  if ((catalog->has_index = access(path, F_OK) == 0)) read_index(catalog, path);
}

/* The later of the capture and the archive with that prefix. False if there is neither. */
bool ser_catalog_find(ser_catalog *catalog, const char *directory, const char *prefix, const fortap_job *job, bool named_rank) {
  char store[4096], index[sizeof store + 128], suffix[32] = "", path[2][sizeof store];
  struct stat native, archive;
  snprintf(store, sizeof store, "%s/%s.fortap", directory, prefix);
  if (named_rank) snprintf(suffix, sizeof suffix, "_rank%lld", (long long)job->rank);
  for (int i = 0; i < 2; i++) snprintf(path[i], sizeof path[i], "%s/%sMetaData-%s%s.json", directory, i ? "Archive" : "", prefix, suffix);
  bool has_native = find_index(index, sizeof index, store, job, named_rank, &native);
  catalog->is_archive = stat(path[0], &archive) == 0 && (!has_native || archive.st_mtime > native.st_mtime);
  if (catalog->is_archive) {
    const char *parts[] = {directory, "/", prefix, suffix, "_"};
    for (int i = 0; i < 5; i++) fortap_text_add(&catalog->stem, parts[i]);
    snprintf(store, sizeof store, "%s%s", prefix, suffix);
    read_index_beside(catalog, directory, store, named_rank ? job->rank : 0);
    read_archive(catalog, path[0], path[1]);
  } else if (has_native) {
    fortap_text_bytes(&catalog->stem, index, strlen(index) - strlen(".index"));
    ser_catalog_update(catalog);
  }
  return catalog->is_archive || has_native;
}

void ser_describe(const ser_catalog *catalog, const ser_entry *entry, fortap_string name, ser_record *record) {
  static const char *types[] = {"", "logical", "integer", "integer", "real", "real"};
  static const size_t sizes[] = {0, 1, 4, 8, 4, 8};
  const char *json = entry->json, *missing = fortap_json_get(json, "missing");
  fortap_array *array = &record->array;
  int64_t number = fortap_json_integer(fortap_json_get(json, "type_id"), 0), bytes;
  if (missing) ser_fatal("%.*s has no data in %s: %s", (int)name.length, name.bytes, catalog->stem.bytes, fortap_json_string(missing, &scratch).bytes);
  *record = (ser_record){.offset = entry->offset, .crc = entry->crc};
  if (catalog->is_archive) {
    number = number > 0 && number <= FORTAP_REAL64 ? number : 0;
    strcpy(record->type, types[number]);
    bytes = number ? (int64_t)sizes[number] : -1;
  } else {
    snprintf(record->type, sizeof record->type, "%s", fortap_json_string(fortap_json_get(json, "type"), &scratch).bytes);
    bytes = fortap_json_integer(fortap_json_get(json, "size"), -1);
    record->offset = fortap_json_integer(fortap_json_get(json, "at"), -1);
    record->crc = fortap_json_integer(fortap_json_get(json, "crc"), -1);
  }
  array->element_size = (size_t)bytes;
  for (fortap_json items = {.at = fortap_json_get(json, catalog->is_archive ? "dims" : "shape")}; bytes >= 0 && fortap_json_next(&items);) {
    int64_t extent = fortap_json_integer(items.value, -1);
    if (extent == 0 && catalog->is_archive) continue; /* older versions pad the list */
    if (extent < 0 || array->rank == FORTAP_MAX_RANK || __builtin_mul_overflow(bytes, extent, &bytes)) bytes = -1;
    else array->extent[array->rank++] = extent;
  }
  int64_t expected; /* an archive's records of one size follow each other */
  bool is_misplaced = catalog->is_archive && (__builtin_mul_overflow(bytes, entry->number, &expected) || expected != entry->offset);
  size_t size = array->element_size;
  bool is_odd_logical = strcmp(record->type, "logical") == 0 && (!size || size > 16 || size & (size - 1));
  if (bytes < 0 || record->offset < 0 || is_misplaced || is_odd_logical || (record->crc < 0 && !catalog->is_archive))
    ser_fatal("the metadata of %s* is damaged or inconsistent at %.*s. Restore it", catalog->stem.bytes, (int)name.length, name.bytes);
}
