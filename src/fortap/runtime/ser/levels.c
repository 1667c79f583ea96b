/* `!$ser data_kbuff`: gathers a field that a loop offers one level at a time. It is written at
   the savepoint that is current when its last level comes. */
#include "ser.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct buffer {
  struct buffer *next;
  ser_serializer *serializer;
  uint64_t key; /* of the savepoint's name and the field's */
  ser_savepoint savepoint;
  fortap_member field;
  int64_t lacking;
  bool *has;
  bool is_bound; /* two levels came with the same metadata, so that does not change with the level */
} buffer;

static buffer *buffers;

static void write_and_free(buffer **link) {
  buffer *done = *link;
  *link = done->next;
  ser_write(done->serializer, &done->savepoint, &done->field);
  void *parts[] = {(char *)done->field.name.bytes, (char *)done->field.array.address, done->has, done};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) free(parts[i]);
}

static buffer *new_buffer(ser_serializer *serializer, uint64_t key, const fortap_member *level, size_t level_size, int levels) {
  buffer *new = ser_must(calloc(1, sizeof *new));
  *new = (buffer){.serializer = serializer, .key = key, .field = *level, .lacking = levels, .has = ser_must(calloc((size_t)levels, 1))};
  fortap_array *array = &new->field.array;
  new->field.name.bytes = ser_must(strndup(level->name.bytes, level->name.length));
  array->address = ser_must(malloc(level_size * (size_t)levels + 1));
  array->lower[array->rank] = 1;
  array->extent[array->rank++] = levels;
  for (int d = 0; d < array->rank; d++) array->stride[d] = d ? array->stride[d - 1] * array->extent[d - 1] : (int64_t)array->element_size;
  return new;
}

static uint64_t labels(const ser_savepoint *savepoint) { return savepoint->identity - savepoint->numbering; }

/* Code that runs twice for each level fills two. Gives the end of the list if none lacks the level. */
static buffer **buffer_for(uint64_t key, const ser_savepoint *savepoint, const fortap_member *level, int k, int levels) {
  buffer **link = &buffers, **other = NULL;
  int rank = level->array.rank;
  for (; *link; link = &(*link)->next) {
    const fortap_array *whole = &(*link)->field.array;
    bool fits = (*link)->key == key && whole->rank == rank + 1 && whole->extent[rank] == levels &&
                whole->element_size == level->array.element_size && (*link)->field.type == level->type &&
                !memcmp(whole->extent, level->array.extent, (size_t)rank * sizeof(int64_t)) && !(*link)->has[k - 1];
    if (fits && labels(&(*link)->savepoint) == labels(savepoint)) return link;
    if (fits && !other && !(*link)->is_bound) other = link;
  }
  return other ? other : link;
}

void fortap_ser_level(ser_serializer *serializer, const ser_savepoint *savepoint, const void *name, const void *type,
                      const void *data, int k, int levels, int mode) {
  fortap_member level;
  fortap_stream stream;
  if (!ser_is_active(serializer, savepoint)) return;
  fortap_lock();
  ser_describe_field(&level, name, type, data);
  fortap_stream_of(&stream, &level.array);
  int length = (int)level.name.length;
  if (mode) ser_fatal("data_kbuff only writes, and %.*s came in a read mode", length, level.name.bytes);
  if (k < 1 || k > levels) ser_fatal("data_kbuff: level %d of %.*s is not from 1 to %d", k, length, level.name.bytes, levels);
  uint64_t key = ser_key(ser_key((uintptr_t)serializer, fortap_string_of(savepoint->name)), level.name);
  buffer **link = buffer_for(key, savepoint, &level, k, levels);
  if (!*link) *link = new_buffer(serializer, key, &level, stream.size, levels);
  fortap_stream_copy(&stream, 0, stream.size, (char *)(*link)->field.array.address + (size_t)(k - 1) * stream.size);
  (*link)->is_bound = labels(&(*link)->savepoint) == labels(savepoint);
  (*link)->savepoint = *savepoint;
  (*link)->has[k - 1] = true;
  if (--(*link)->lacking == 0) write_and_free(link);
  fortap_unlock();
}

void fortap_ser_drop_levels(ser_serializer *serializer) {
  fortap_lock();
  for (buffer **link = &buffers; *link;) {
    buffer *left = *link;
    if (serializer && left->serializer != serializer) {
      link = &left->next;
      continue;
    }
    fprintf(stderr, "fortap: warning: %s at %s is left out: data_kbuff lacks %lld of its levels.\n", left->field.name.bytes,
            left->savepoint.name, (long long)left->lacking);
    left->field.reason = fortap_string_of("data_kbuff did not get all of its levels");
    write_and_free(link);
  }
  fortap_unlock();
}
