/* What stands behind fortap's m_serialize. Each entry point holds fortap_lock. */
#ifndef FORTAP_SER_H
#define FORTAP_SER_H

#include "../descriptor.h"

/* It lies in the program's t_savepoint, so a copy is a savepoint too, and nothing needs freeing. */
typedef struct {
  int64_t serial; /* 0: not created */
  uint64_t identity, numbering; /* the second is the part of the first that comes from unique_id */
  int64_t meta_length;
  char name[2048], meta[14336]; /* JSON; the second less its braces */
} ser_savepoint;
_Static_assert(sizeof(ser_savepoint) == 2052 * sizeof(int64_t), "as in core.f90");

/* catalog.c: what a capture or an archive holds. It points into the text of their files. */
typedef struct ser_entry {
  struct ser_entry *next;
  const char *json; /* describes the field */
  int64_t offset, number, crc; /* in an archive; the last is -1 if fortap did not write it */
} ser_entry;

typedef struct {
  bool is_archive, has_index; /* the second: fortap wrote that archive */
  fortap_text stem;    /* of the index; or for an archive, the start of each data file's path */
  fortap_table fields; /* name -> the latest JSON that describes it */
  fortap_table infos;  /* field's name and key -> value */
  fortap_table lists;  /* savepoint and field -> its entries, in the order written */
  fortap_table pairs;  /* of an index -> the savepoint's identity */
  fortap_table crcs;   /* from the index beside an archive: savepoint and field -> its checksum */
  size_t whole_size;   /* of the index, as far as it was read */
  uint32_t whole_crc;
  const char *end;     /* the index's last line, if it has one */
  int64_t last_pair;
  struct ser_block *blocks;
} ser_catalog;

typedef struct { /* where the bytes of one field are */
  char type[16];
  fortap_array array;
  int64_t offset, crc; /* -1: none */
} ser_record;

bool ser_catalog_find(ser_catalog *catalog, const char *directory, const char *prefix, const fortap_job *job, bool named_rank);
void ser_catalog_update(ser_catalog *catalog);
void ser_catalog_free(ser_catalog *catalog);
const char *ser_catalog_problem(const ser_catalog *catalog);
const ser_entry *ser_catalog_next(ser_catalog *catalog, const ser_savepoint *savepoint, fortap_string name, bool may_be_cut);
void ser_describe(const ser_catalog *catalog, const ser_entry *entry, fortap_string name, ser_record *record);
uint64_t ser_meta_key(fortap_string key, const char *json);
static inline uint64_t ser_key(uint64_t key, fortap_string name) { return fortap_key(key, fortap_string_key(name)); }

/* serializer.c */
typedef struct ser_serializer {
  struct ser_serializer *next;
  char mode;
  uint64_t place; /* the same for one directory and prefix, however they are spelled */
  fortap_job job;
  fortap_text store, header, failure; /* `store` as the user would spell it */
  fortap_text inherited;              /* why the capture was incomplete before it was appended to */
  ser_catalog catalog;
  fortap_files files;
  fortap_table savepoints, written; /* serial number -> pair; pair and field, or a key and its value */
  int64_t pairs, new_pairs;
} ser_serializer;

_Noreturn __attribute__((format(printf, 1, 2))) void ser_fatal(const char *format, ...);
void *ser_must(void *memory);
fortap_string ser_name_in(const void *descriptor);
bool ser_is_active(const ser_serializer *serializer, const ser_savepoint *savepoint);
ser_catalog *ser_catalog_of(ser_serializer *serializer);
void ser_write(ser_serializer *serializer, const ser_savepoint *savepoint, const fortap_member *field);
void ser_describe_field(fortap_member *field, const void *name, const void *type, const void *data);

/* levels.c */
void fortap_ser_drop_levels(ser_serializer *serializer); /* NULL: of all */

#endif
