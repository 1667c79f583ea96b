/* What the runtime's C files share. The Fortran interface is in fortap_runtime.f90. */
#ifndef FORTAP_H
#define FORTAP_H

#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* text.c: a growing string. After a failed allocation it only sets `failed`. */
typedef struct {
  char *bytes;
  size_t length, capacity;
  bool failed;
} fortap_text;

typedef struct {
  const char *bytes;
  size_t length;
} fortap_string;

void fortap_text_bytes(fortap_text *text, const char *bytes, size_t length);
void fortap_text_add(fortap_text *text, const char *string);
void fortap_text_integer(fortap_text *text, int64_t value);
void fortap_text_hex(fortap_text *text, const void *bytes, size_t length);
void fortap_text_json(fortap_text *text, fortap_string string);

/* table.c: a hash table from 64-bit keys to two words. Not locked. */
typedef struct {
  uint64_t key;
  union {
    uint64_t number;
    void *pointer;
  };
  _Atomic uint64_t count;
} fortap_slot;

typedef struct {
  fortap_slot *slots;
  size_t capacity, used;
} fortap_table;

static inline uint64_t fortap_key(uint64_t a, uint64_t b) {
  uint64_t key = (a ^ (b * UINT64_C(0x9e3779b97f4a7c15))) * UINT64_C(0xd6e8feb86659fd93);
  key ^= key >> 32;
  return key ? key : 1; /* 0 marks a free slot */
}

static inline fortap_slot *fortap_table_find(const fortap_table *table, uint64_t key) {
  if (!table->capacity) return NULL;
  for (size_t i = key;; i++) {
    fortap_slot *slot = &table->slots[i & (table->capacity - 1)];
    if (slot->key == key) return slot;
    if (!slot->key) return NULL;
  }
}

fortap_slot *fortap_table_insert(fortap_table *table, uint64_t key); /* NULL: out of memory */

/* crc32c.c */
void fortap_crc32c_start(void);
uint32_t fortap_crc32c(uint32_t crc, const void *bytes, size_t length);

/* ranges.c: selections such as "all" and "1,5-8,10-:10" */
typedef struct {
  int64_t first, last, step;
} fortap_range;

typedef struct {
  fortap_range *items;
  size_t count;
  int64_t first, last;
} fortap_ranges;

bool fortap_ranges_parse(fortap_ranges *ranges, const char *text, int64_t lowest);
bool fortap_ranges_hold(const fortap_ranges *ranges, int64_t number);

/* array.c: the one description of a Fortran array */
enum { FORTAP_MAX_RANK = 31 };

typedef struct {
  const char *address;
  size_t element_size;
  int rank;
  int64_t extent[FORTAP_MAX_RANK], stride[FORTAP_MAX_RANK], lower[FORTAP_MAX_RANK];
} fortap_array;

/* The bytes of an array in column-major order, as equal runs of adjacent bytes. */
typedef struct {
  const char *address;
  size_t size, run;
  int rank;
  int64_t extent[FORTAP_MAX_RANK], stride[FORTAP_MAX_RANK];
} fortap_stream;

void fortap_stream_of(fortap_stream *stream, const fortap_array *array);
void fortap_stream_copy(const fortap_stream *stream, size_t from, size_t length, char *to);
bool fortap_array_readable(const fortap_array *array);

/* job.c: which rank this process is, and which run it belongs to */
typedef struct {
  int64_t rank, size; /* -1: unknown */
  fortap_text identity;
} fortap_job;

void fortap_job_from_environment(fortap_job *job);
int fortap_job_claim(const fortap_job *job, const char *store, fortap_text *stem);

/* data.c: the data file. Functions that return int give 0 or an errno value. */
typedef struct {
  uint64_t offset;
  uint32_t crc;
} fortap_extent;

int fortap_write_at(int file, const char *bytes, size_t length, uint64_t offset);
int fortap_data_open(const char *path);
int fortap_data_add(const fortap_stream *stream, fortap_extent *extent);
int fortap_data_flush(void);
uint64_t fortap_data_size(void);
void fortap_data_cut(uint64_t size);

/* store.c: the index, and the life of the capture. Callers hold fortap_lock. */
typedef struct {
  char *store, *ranks, *plan;
  bool rank_from_program;
} fortap_store_settings;

void fortap_lock(void);
void fortap_unlock(void);
void fortap_store_start(void);
void fortap_store_configure(const fortap_store_settings *settings);
void fortap_store_set_rank(int64_t rank);
bool fortap_store_stopped(void);
void fortap_store_fail(const char *cause);
void fortap_store_begin(fortap_string name, int64_t pair, const fortap_text *meta);
void fortap_store_field(fortap_string name, const char *type, const fortap_array *array, bool hidden);
void fortap_store_missing(fortap_string name, fortap_string reason);
void fortap_store_commit(void);
bool fortap_store_finish(fortap_text *summary); /* true if this process speaks for the job */

/* calls.c: counting and choosing calls */
typedef struct fortap_frame {
  struct fortap_frame *outer;
  int64_t depth, pair;
  fortap_text meta;
  fortap_table kept;
} fortap_frame;

fortap_frame *fortap_current_frame(void);

/* savepoints.c: what descriptor.c calls once it has decoded its arguments */
void fortap_add_meta(fortap_string key, fortap_string type, const fortap_array *value);
void fortap_begin_savepoint(fortap_string name);
void fortap_add_field(fortap_string name, fortap_string traits, int kind, const fortap_array *array);
int64_t fortap_integer_at(const fortap_array *scalar);

#endif
