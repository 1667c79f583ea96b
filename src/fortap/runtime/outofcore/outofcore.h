/* What the C files of out-of-core arrays share. The Fortran interface is in outofcore_core.f90.

   An out-of-core array is an ALLOCATABLE whose malloc is answered with a mapped file. A function
   that gives false or NULL has left its reason for ooc_message. */
#ifndef FORTAP_OUTOFCORE_H
#define FORTAP_OUTOFCORE_H

#include "../fortap.h"

#include <limits.h>

enum { OOC_RANK = 7, OOC_MOST_PROCESSORS = 16384, OOC_ALIGNMENT = 2 << 20 /* of a region: a huge page */ };
#pragma GCC visibility push(hidden)

/* problems.c */
bool ooc_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *ooc_message(void);
_Noreturn void ooc_stop(const char *where);
void *ooc_must(void *allocated);
void ooc_lock(void);
void ooc_unlock(void);

/* distribution.c. Indexes and processors count from 0. */
typedef struct { /* index i is on processor (stride*i + offset)/block % count of its axis */
  int axis;      /* -1: not distributed */
  bool is_cyclic;
  int64_t count, block, stride, offset;
} ooc_spread;

typedef struct {
  int rank, axes;
  int64_t lower[OOC_RANK], extent[OOC_RANK];
  int64_t grid[OOC_RANK], pinned[OOC_RANK]; /* where the data is on an axis that no dimension follows */
  ooc_spread spread[OOC_RANK];
} ooc_distribution;

typedef struct { /* one dimension of a template, as outofcore/storage.py spells it */
  int64_t format, has_block, block, has_bounds, lower, upper, dimension, is_relative, stride, offset;
} ooc_directed;

typedef struct ooc_array { /* what the directives say, as last evaluated */
  struct ooc_array *next;
  int64_t id;
  char *name, *where, *path;
  bool may_be_freed; /* generated code will see what becomes of it */
  int rank, axes, template_rank;
  int64_t grid[OOC_RANK];
  ooc_directed template[OOC_RANK];
} ooc_array;

bool ooc_distribute(ooc_distribution *distribution, const ooc_array *array);
bool ooc_same_owners(const ooc_distribution *one, const ooc_distribution *other);
int64_t ooc_default_processors(void);
int64_t ooc_processor_count(const ooc_distribution *distribution);
void ooc_coordinates(const ooc_distribution *distribution, int64_t processor, int64_t *coordinates);
int64_t ooc_processor_of(const ooc_distribution *distribution, const int64_t *index);
int64_t ooc_owner(const ooc_spread *spread, int64_t index);
int64_t ooc_owned_before(const ooc_spread *spread, int64_t owner, int64_t index);
int64_t ooc_global_index(const ooc_spread *spread, int64_t owner, int64_t local, int64_t extent);

typedef struct {
  int64_t coordinates[OOC_RANK], owner[OOC_RANK], extent[OOC_RANK], elements;
  int64_t first[OOC_RANK], last[OOC_RANK], lower[OOC_RANK]; /* these three as Fortran counts */
} ooc_section;

void ooc_section_of(ooc_section *section, const ooc_distribution *distribution, int64_t processor);

/* metadata.c */
typedef enum { OOC_GLOBAL, OOC_SECTIONS, OOC_PER_PROCESSOR } ooc_layout;
extern const char *const ooc_layouts[];

typedef struct {
  bool is_open, has_working_copy, is_scratch, is_row_major;
  uint64_t job;
  char ranks[OOC_MOST_PROCESSORS + 1]; /* of the local writers: '-' to come, 'o' open, 'c' closed */
  ooc_layout layout;
  int64_t element_size;
  fortap_text type; /* JSON */
  ooc_distribution distribution;
} ooc_metadata;

bool ooc_read_metadata(ooc_metadata *metadata, int file, const char *path);
void ooc_spell_metadata(fortap_text *text, const ooc_metadata *metadata);
bool ooc_same_type(const char *one, const char *other);
const char *ooc_type_text(const char *type, char *buffer, size_t size);
void ooc_copy_metadata(ooc_metadata *to, const ooc_metadata *from);
int64_t ooc_file_count(const ooc_metadata *metadata);
int64_t ooc_data_file(char *name, const char *path, const char *tag, const ooc_metadata *metadata, int64_t file);
int64_t ooc_total_bytes(const ooc_metadata *metadata);
enum { OOC_NAME = PATH_MAX + 128 };

/* regions.c: address space, and the files that are mapped into it */
typedef enum {
  OOC_NO_VALUES,
  OOC_DEFAULT_VALUES, /* they go only into a new file */
  OOC_SOURCE_VALUES,  /* as do these, if the OPEN comes later */
  OOC_ASSIGNED_VALUES
} ooc_values;

typedef struct ooc_region {
  struct ooc_region *next;
  char *address;
  size_t size;
  _Atomic int file; /* -1: nothing is mapped, so any access faults */
  bool is_read_only, was_closed;
  struct ooc_connection *connection;
  const ooc_array *array; /* if it has a file name */
  ooc_metadata *shape;    /* its type and bounds */
  ooc_values values;
} ooc_region;

enum { OOC_NOT_KEPT = INT_MAX }; /* in place of the descriptor of a file that is mapped */
extern ooc_region *ooc_regions;
void ooc_lock_regions(void); /* held only for moments, as the budget must be kept during a long OPEN */
void ooc_unlock_regions(void);
ooc_region *ooc_reserve(size_t size);
bool ooc_map(ooc_region *region, int file, bool read_only, bool in_large_pages);
void ooc_mapped(ooc_region *region, int file, bool read_only, bool in_large_pages);
void ooc_unmap(ooc_region *region);
void ooc_release(ooc_region *region);
ooc_region *ooc_region_at(const void *address);
ooc_region *ooc_scratch_region(size_t size);
int ooc_scratch_file(int64_t size);
bool ooc_reserve_space(int file, int64_t size, const char *name);

/* budget.c */
int64_t ooc_memory(void);
int64_t ooc_budget(void);
void ooc_keep_budget(void);
void ooc_set_aside(int64_t bytes);
void ooc_write_behind(int file, int64_t size);

/* faults.c */
void ooc_catch_faults(void);

/* files.c: the data files */
#define OOC_WORK ".fortap-work"
#define OOC_NEW ".fortap-new"
bool ooc_check_files(const char *path, const ooc_metadata *metadata);
bool ooc_may_create(const char *path, const ooc_metadata *metadata, const ooc_metadata *replaced);
bool ooc_create_files(const char *path, const char *tag, const ooc_metadata *metadata);
bool ooc_rename_files(const char *path, const ooc_metadata *metadata);
void ooc_remove_leftovers(const char *path, bool with_working_copy);
void ooc_remove_files(const char *path, const char *tag, const ooc_metadata *metadata);
void ooc_sync_directory(const char *path);
char *ooc_absolute(const char *name);
bool ooc_sync_files(const char *path, const ooc_metadata *metadata);

/* transfer.c */
typedef struct {
  const ooc_distribution *distribution; /* NULL: the whole array */
  int64_t processor;
} ooc_part;

bool ooc_transfer(int file, ooc_part part, const char *path, const char *tag, const ooc_metadata *metadata, bool to_files);

/* stitching.c */
int64_t ooc_stitches(const ooc_metadata *metadata);
bool ooc_stitch(ooc_region *region, const char *path, const ooc_metadata *metadata, bool read_only);

/* connections.c: an OPEN */
typedef struct ooc_connection {
  struct ooc_connection *next;
  int64_t unit;
  char *path;
  bool is_new, is_scratch, is_read_only, is_local, recovers, was_asked;
  int layout; /* -1: none was given */
  int lock;   /* the metadata file, once this process has a part in the array */
  bool was_unclean;
  ooc_metadata stored, wanted; /* they differ while the layout changes */
  ooc_distribution local;      /* the program's own, under the local view */
  int data;                    /* the file that is mapped; -1 until an array comes */
  bool is_staged, is_rewritten;
  int64_t stitches;
  ooc_region *region;
} ooc_connection;

extern ooc_connection *ooc_connections;
extern ooc_array *ooc_arrays;
bool ooc_is_replay(void);
const fortap_job *ooc_job(void);
ooc_connection *ooc_connection_on(int64_t unit);
bool ooc_connect(ooc_region *region);

/* sharing.c: who may read and write */
bool ooc_enter(ooc_connection *connection);
bool ooc_may_be_new(ooc_connection *connection);
bool ooc_write_metadata(ooc_connection *connection);
bool ooc_take_turn(ooc_connection *connection);
void ooc_end_turn(ooc_connection *connection);
bool ooc_leave(ooc_connection *connection, bool is_clean);
void ooc_remove_unused(const char *path);

/* staging.c: from the files to one file that can be mapped, and back */
bool ooc_attach(ooc_connection *connection, ooc_region *region);
void ooc_detach(ooc_region *region);
bool ooc_store(ooc_connection *connection);

#pragma GCC visibility pop
#endif
