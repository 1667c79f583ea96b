/* Reads fields and metadata back into the program. Whatever does not fit stops it: to go on
   with other values than the reference has would be a wrong result. */
#include "ser.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PIECE = 1 << 18 };

static int64_t count_of(const fortap_array *array) {
  int64_t count = 1;
  for (int d = 0; d < array->rank; d++) count *= array->extent[d];
  return count;
}

/* As Serialbox has it: a string is an array of codes, and a scalar an array of one. */
static void as_in_serialbox(const char *type, const fortap_array *array, fortap_array *seen) {
  int is_text = strcmp(type, "character") == 0;
  seen->extent[0] = is_text ? (int64_t)array->element_size : 1;
  seen->rank = is_text;
  for (int d = 0; d < array->rank && seen->rank < FORTAP_MAX_RANK; d++) seen->extent[seen->rank++] = array->extent[d];
  if (!seen->rank) seen->rank = 1;
}

/* Dimensions of one do not count. */
static bool same_shape(const fortap_array *a, const fortap_array *b) {
  for (int i = 0, j = 0;; i++, j++) {
    while (i < a->rank && a->extent[i] == 1) i++;
    while (j < b->rank && b->extent[j] == 1) j++;
    if (i == a->rank || j == b->rank) return i == a->rank && j == b->rank;
    if (a->extent[i] != b->extent[j]) return false;
  }
}

static const char *spelled(fortap_text *text, const char *type, const fortap_array *array) {
  fortap_text_add(text, type);
  fortap_text_number(text, "*", (int64_t)array->element_size);
  fortap_text_list(text, " [", array->extent, array->rank);
  return ser_must(text->bytes);
}

static void check_fit(const fortap_member *field, const ser_record *record, const char *path) {
  fortap_array wanted, stored;
  fortap_text texts[2] = {{0}};
  bool is_text = strcmp(field->type, "character") == 0, has_text = strcmp(record->type, "character") == 0;
  bool has_codes = has_text || (strcmp(record->type, "integer") == 0 && record->array.element_size == 4);
  bool same_type = strcmp(field->type, record->type) == 0 &&
                   (field->type[0] == 'l' || field->array.element_size == record->array.element_size);
  bool takes_codes = is_text || (field->type[0] == 'i' && field->array.element_size == 4);
  as_in_serialbox(field->type, &field->array, &wanted);
  as_in_serialbox(record->type, &record->array, &stored);
  if (is_text && has_codes) wanted.extent[0] = stored.extent[0]; /* it is cut or padded */
  if ((same_type || (takes_codes && has_codes)) && same_shape(&wanted, &stored)) return;
  ser_fatal("%.*s is %s in the program, but %s in %s", (int)field->name.length, field->name.bytes,
            spelled(&texts[0], field->type, &field->array), spelled(&texts[1], record->type, &record->array), path);
}

static void read_bytes(int file, const char *path, char *to, size_t length, int64_t offset, uint32_t *crc) {
  for (size_t done = 0; done < length;) {
    ssize_t count = pread(file, to + done, length - done, (off_t)offset + (off_t)done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) ser_fatal("cannot read %s: %s. Restore it", path, count ? strerror(errno) : "it is cut off");
    done += (size_t)count;
  }
  *crc = fortap_crc32c(*crc, to, length);
}

static bool is_constant, constant_differs; /* of the field being read */

static void fill(const fortap_stream *stream, size_t from, size_t length, const char *bytes) {
  if (!is_constant) fortap_stream_fill(stream, from, length, bytes);
  else constant_differs |= stream->rank || memcmp(stream->address + from, bytes, length);
}

/* From logicals of another size, and between characters and their codes. */
static void convert(const fortap_member *field, const fortap_stream *stream, const ser_record *record, const char *bytes) {
  fortap_array stored;
  as_in_serialbox(record->type, &record->array, &stored);
  bool is_text = field->type[0] == 'c';
  size_t from = record->type[0] == 'c' ? 1 : record->array.element_size, to = is_text ? 1 : field->array.element_size;
  size_t length = is_text ? field->array.element_size : 1, stored_length = is_text ? (size_t)stored.extent[0] : 1;
  char *result = ser_must(malloc(stream->size));
  for (size_t i = 0; i < stream->size / to; i++) {
    const fortap_array number = {.address = bytes + (i / length * stored_length + i % length) * from, .element_size = from};
    int64_t value = i % length < stored_length ? fortap_integer_at(&number) : ' ';
    value = field->type[0] == 'l' ? value != 0 : value & 255;
    const void *as[] = {[1] = &(int8_t){(int8_t)value}, [2] = &(int16_t){(int16_t)value}, [4] = &(int32_t){(int32_t)value}, [8] = &value};
    memcpy(result + i * to, as[to], to);
  }
  fill(stream, 0, stream->size, result);
  free(result);
}

/* Its own generator, so that the program's random numbers stay as they are. */
static double noise(void) {
  static uint64_t state;
  if (!state) {
    struct timespec now;
    const char *seed = getenv("FORTAP_SEED");
    clock_gettime(CLOCK_REALTIME, &now);
    state = seed && *seed ? fortap_string_key(fortap_string_of(seed)) : fortap_key((uint64_t)now.tv_nsec, (uint64_t)getpid());
  }
  uint64_t bits = state += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return (double)((bits ^ bits >> 31) >> 11) * 0x1p-52 - 1;
}

static void perturb(void *numbers, size_t length, size_t size, double scale) {
  for (size_t i = 0; i < length / size; i++)
    if (size == 4) ((float *)numbers)[i] = (float)(((float *)numbers)[i] * (1 + scale * noise()));
    else ((double *)numbers)[i] *= 1 + scale * noise();
}

static void read_field(const fortap_member *field, const ser_record *record, const char *path, double scale) {
  fortap_stream stream;
  uint32_t crc = 0;
  fortap_stream_of(&stream, &field->array);
  size_t size = (size_t)count_of(&record->array) * record->array.element_size;
  bool as_it_is = strcmp(field->type, record->type) == 0 && field->array.element_size == record->array.element_size;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) ser_fatal("cannot read %s: %s", path, strerror(errno));
  if ((uint64_t)lseek(file, 0, SEEK_END) < (uint64_t)record->offset + size) ser_fatal("cannot read %s: it is cut off. Restore it", path);
  /* A directive may name a constant, or a dummy that stands for one. The kernel can tell. */
  is_constant = size && stream.size && pread(file, (char *)stream.address, 1, (off_t)record->offset) < 0 && errno == EFAULT;
  constant_differs = false;
  size_t step = as_it_is && size > PIECE ? PIECE : size;
  char *bytes = ser_must(malloc(step + 1));
  for (size_t done = 0, length; done < size; done += length) {
    length = size - done < step ? size - done : step;
    read_bytes(file, path, bytes, length, record->offset + (int64_t)done, &crc);
    if (scale != 0 && !is_constant && field->type[0] == 'r') perturb(bytes, length, field->array.element_size, scale);
    if (as_it_is) fill(&stream, done, length, bytes);
  }
  if (record->crc >= 0 && crc != record->crc) ser_fatal("the data of %.*s in %s is damaged. Restore it", (int)field->name.length, field->name.bytes, path);
  if (!as_it_is && stream.size) convert(field, &stream, record, bytes);
  if (constant_differs)
    fprintf(stderr, "fortap: warning: %.*s is a constant, and keeps a value that the reference does not have.\n",
            (int)field->name.length, field->name.bytes);
  free(bytes);
  close(file);
}

void fortap_ser_read(ser_serializer *serializer, const ser_savepoint *savepoint, const void *name, const void *type, const void *data, double scale) {
  fortap_member field;
  ser_record record;
  char path[8192];
  if (!ser_is_active(serializer, savepoint)) return;
  fortap_lock();
  ser_catalog *catalog = ser_catalog_of(serializer);
  ser_describe_field(&field, name, type, data);
  int length = (int)field.name.length;
  const ser_entry *entry = ser_catalog_next(catalog, savepoint, field.name, serializer->mode == 'r' && ser_catalog_problem(catalog));
  if (!entry)
    ser_fatal("the reference %s has no %.*s at the savepoint %s {%s}, or has it less often", catalog->stem.bytes, length,
              field.name.bytes, savepoint->name, savepoint->meta);
  if (catalog->has_index && entry->crc < 0)
    ser_fatal("fortap's index beside %s* has no %.*s at the savepoint %s {%s}. Restore the archive, or if another "
              "program has written to it, remove that index", catalog->stem.bytes, length, field.name.bytes, savepoint->name, savepoint->meta);
  if (catalog->is_archive && memchr(field.name.bytes, '/', field.name.length))
    ser_fatal("the name %.*s leads outside the archive", length, field.name.bytes);
  snprintf(path, sizeof path, "%s%.*s%s", catalog->stem.bytes, catalog->is_archive ? length : 0, field.name.bytes, catalog->is_archive ? ".dat" : ".data");
  if (field.array.address || !fortap_json_get(entry->json, "missing")) { /* or it is as it was then */
    ser_describe(catalog, entry, field.name, &record);
    if (!field.array.address) ser_fatal("%.*s is not allocated, but has data in %s", length, field.name.bytes, path);
    check_fit(&field, &record, path);
    read_field(&field, &record, path, scale);
  }
  fortap_unlock();
}

/* Gives the rank, or -1 if there is no such field. */
int fortap_ser_shape(ser_serializer *serializer, const void *name, int *shape) {
  fortap_array seen = {.rank = -1};
  ser_record record;
  fortap_lock();
  ser_catalog *catalog = ser_catalog_of(serializer);
  const fortap_slot *slot = fortap_table_find(&catalog->fields, ser_key(0, ser_name_in(name)));
  if (slot) ser_describe(catalog, &(ser_entry){.json = slot->pointer}, ser_name_in(name), &record);
  if (slot) as_in_serialbox(record.type, &record.array, &seen);
  for (int d = 0; d < 4; d++) shape[d] = d < seen.rank ? (int)seen.extent[d] : 0;
  fortap_unlock();
  return seen.rank;
}

static void assign(const char *json, fortap_string key, fortap_string type, const fortap_array *scalar) {
  fortap_value value;
  bool is_text = fortap_has_word(type, "character"), is_real = fortap_has_word(type, "real");
  size_t size = scalar->element_size;
  if (!json) ser_fatal("there is no metadata %.*s", (int)key.length, key.bytes);
  bool fits = fortap_json_value(json, &value) && is_text == (value.type == FORTAP_STRING);
  bool has_real = value.type == FORTAP_REAL32 || value.type == FORTAP_REAL64;
  if (has_real && !is_real && (fits &= value.real > -0x1p63 && value.real < 0x1p63)) value.integer = (int64_t)value.real;
  if (has_real && !is_real) fits &= (double)value.integer == value.real;
  if (!has_real) value.real = (double)value.integer;
  if (fortap_has_word(type, "logical")) value.integer = value.integer != 0;
  if (!is_text && !is_real && size < 8) fits &= value.integer >> (8 * size - 1) == value.integer >> 63;
  if (!fits) ser_fatal("the metadata %.*s does not fit the %.*s that it is read into", (int)key.length, key.bytes, (int)type.length, type.bytes);
  char *to = (char *)scalar->address;
  if (is_text) memcpy(memset(to, ' ', size), value.text.bytes, value.text.length < size ? value.text.length : size);
  else if (is_real && size == 4) *(float *)to = (float)value.real;
  else if (is_real) *(double *)to = value.real;
  else if (size == 1) *(int8_t *)to = (int8_t)value.integer;
  else if (size == 2) *(int16_t *)to = (int16_t)value.integer;
  else if (size == 4) *(int32_t *)to = (int32_t)value.integer;
  else *(int64_t *)to = value.integer;
}

/* Metadata of a field, or with an empty name of the whole. False if it is absent and `optional`. */
bool fortap_ser_info(ser_serializer *serializer, const void *field, const void *key, const void *type, const void *value, bool optional) {
  fortap_array scalar;
  fortap_lock();
  const fortap_slot *slot = fortap_table_find(&ser_catalog_of(serializer)->infos, ser_key(ser_key(0, ser_name_in(field)), ser_name_in(key)));
  if (slot || !optional) assign(slot ? slot->pointer : NULL, ser_name_in(key), fortap_string_in(type), fortap_array_in(&scalar, value, NULL));
  fortap_unlock();
  return slot;
}

void fortap_ser_labelled(const ser_savepoint *savepoint, const void *key, const void *type, const void *value) {
  fortap_text meta = {0}, name = {0};
  fortap_array scalar;
  fortap_string wanted = ser_name_in(key);
  const char *found = NULL;
  fortap_lock();
  fortap_text_add(&meta, "{");
  fortap_text_add(&meta, savepoint->meta);
  fortap_text_add(&meta, "}");
  for (fortap_json items = {.at = meta.bytes}; fortap_json_next(&items);)
    if (fortap_string_key(fortap_json_string(items.key, &name)) == fortap_string_key(wanted)) found = items.value;
  assign(found, wanted, fortap_string_in(type), fortap_array_in(&scalar, value, NULL));
  fortap_unlock();
  free(meta.bytes);
  free(name.bytes);
}
