/* What the memory profiler's C files share. The Fortran interface is in memory_core.f90.

   A site is a place in generated code. A variable is a name that owns memory, with its path if it
   is a component. A block is one instance of a variable. Heap and static blocks are shared, under
   one lock; a routine's locals belong to its thread and need none. */
#ifndef FORTAP_MEMORY_H
#define FORTAP_MEMORY_H

#include "../fortap.h"

#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#pragma GCC visibility push(hidden)

/* profile.c: the file, which is mapped so that a killed program loses nothing. See docs/format.md. */
enum { RECORD_REGION = 1, RECORD_VARIABLE, RECORD_TALLY, RECORD_TRAFFIC, RECORD_CALLS };
enum { COUNTED_EXACTLY = 1, COUNTED_SAMPLED };
enum { TIMELINE = 512 };

typedef struct {
  char magic[8];
  int64_t version, rank, ended, crc, counted, lost;
  int64_t peak, epoch, peak_time, peak_region, resident, time, step;
  struct {
    int64_t high, last; /* -1: no change was seen */
  } timeline[TIMELINE];
} profile_header;

typedef struct {
  uint32_t size, kind;
} profile_record;

typedef struct {
  profile_record record;
  int64_t variable, rank, element_size;
  int64_t live, blocks, address, epoch, live_at_peak, address_at_peak;
  int64_t count, most, total, largest, resident, absent;
  int64_t bounds[]; /* of the largest block */
} tally;

typedef struct traffic {
  profile_record record;
  int64_t region, variable, bytes[2]; /* read, written */
  struct traffic *next;               /* of the variable */
  struct thread *thread;
} traffic;

typedef struct {
  profile_record record;
  int64_t region, count;
} call_count;

extern profile_header *fortap_profile;
void fortap_profile_open(const char *store);
void *fortap_profile_record(uint32_t kind, size_t size);
void fortap_profile_names(uint32_t kind, int64_t number, const char *const *texts, int count);
int64_t fortap_profile_tick(int64_t total);
void fortap_profile_close(void);
void *fortap_memory_must(void *allocated);

/* names.c: sites, types and variables */
typedef enum { REGION, LOCAL, STATIC, DUMMY, CLAIM, POINT, FOREIGN, FILL, VIEW, MEMBER } role;
enum {
  IS_PROVISIONAL = 1, /* a dummy, result or local pointer: a better name may take the memory over */
  IS_HANDED_BACK = 2, /* a dummy or result */
  IS_DEEP = 4,        /* its allocatable components may be new too */
  IS_MOVED = 8,
  MAY_OVERLAP = 16,
  IS_ASSUMED_SIZE = 32,
  LENDS = 64, /* a region that can describe its dummies */
  IS_POINTER = 128,
  IS_EMBEDDED = 256, /* a component that lies within its object */
  IS_WHOLE_PROGRAM = 512, /* a main program, with no region filtered out */
};

typedef struct member {
  const struct site *site;
  fortap_array array;
} member;

typedef struct {
  member *items;
  size_t count, capacity;
} members;

typedef struct type {
  int64_t id;
  fortap_procedure describe;
  members embedded; /* with offsets for addresses */
  bool is_laid_out, has_mold;
} type;

typedef struct site {
  int64_t id, number; /* of a region */
  role role;
  unsigned flags;
  char *name, *suffix, *scope, *storage, *file, *line;
  type *type, *holder_type;
} site;

typedef struct part { /* a fixed-size array in a scalar of derived type */
  struct part *next;
  struct variable *variable;
  size_t offset, size, element_size;
  int rank;
  int64_t bounds[];
} part;

typedef struct variable {
  int64_t number;
  const char *name, *scope;
  const site *site;
  const struct variable *parent;
  type *type;
  unsigned flags;
  bool is_counted, has_parts; /* not counted: memory that is borrowed, or a mere container */
  bool is_overlaid;           /* COMMON or EQUIVALENCE gives some of its memory another name */
  part *parts;
  tally *tally;
  traffic *traffic;
} variable;

typedef struct block {
  struct block *left, *right, *below; /* `below`: on the thread's stack, or among the spare */
  uintptr_t start, size;              /* the part that no other block has */
  uintptr_t origin, holder;           /* of the first element; of the object with this component */
  variable *variable;
  tally *tally; /* NULL: not counted */
  union {
    int64_t epoch;      /* in which a shared block was made */
    uint64_t signature; /* of a local and all below it */
  };
  int64_t element_size;
  int rank;
  bool is_indexed, is_borrowed;
  int64_t bounds[]; /* the lower bound and the extent of each dimension */
} block;

typedef struct holder { /* an object that has the component which a site names */
  uintptr_t address, size;
} holder;

enum { WANT_EMBEDDED = 1, WANT_ALLOCATABLE = 2, WANT_POINTER = 4 };

site *fortap_site_for(int64_t id, const char *text, type *dynamic);
variable *fortap_variable_for(const site *site, holder holder);
variable *fortap_component_of(const variable *parent, const char *path, const site *site);
void fortap_find_parts(variable *variable, uintptr_t object);
const part *fortap_part_at(const block *block, uintptr_t address, uintptr_t *first, uintptr_t *end);
void fortap_add_path(fortap_text *path, const block *block, holder holder, const type *type, bool subscripts);

/* types.c: asks generated code what a module or an object holds */
type *fortap_type_for(const char *reference);
void fortap_list_members(type *type, uintptr_t object, int wanted, members *found);
const members *fortap_embedded_in(type *type, uintptr_t object);
void fortap_add_member(members *list, const site *site, const fortap_array *array);
extern THREAD_LOCAL members *fortap_listing;

/* blocks.c: trees of blocks by address, and their geometry */
enum { MOST_DIMENSIONS = 15 };

typedef struct {
  block *spare[MOST_DIMENSIONS + 1];
} pool;

block *fortap_block_grow(int rank);
void fortap_tree_add(block **root, block *added);
void fortap_tree_remove(block **root, const block *removed);
block *fortap_tree_find(block *root, uintptr_t address, uintptr_t *first, uintptr_t *end);
block *fortap_tree_overlap(block *root, uintptr_t start, uintptr_t size);
void fortap_block_array(const block *block, fortap_array *array);
void fortap_array_span(const fortap_array *array, uintptr_t *first, uintptr_t *end);
bool fortap_array_index(const fortap_array *array, uintptr_t address, int64_t *index);
bool fortap_array_next(const fortap_array *array, int64_t *position, uintptr_t *element);
void fortap_add_subscripts(fortap_text *text, const int64_t *index, int rank);

static inline uintptr_t bytes_of(const fortap_array *array) {
  uintptr_t size = array->element_size;
  for (int d = 0; d < array->rank; d++) size *= array->extent[d] > 0 ? (uintptr_t)array->extent[d] : 0;
  return size;
}

static inline block *new_block(pool *pool, variable *variable, const fortap_array *array, uintptr_t size) {
  block *new = pool->spare[array->rank];
  if (UNLIKELY(!new)) new = fortap_block_grow(array->rank);
  pool->spare[array->rank] = new->below;
  new->start = new->origin = (uintptr_t)array->address;
  new->size = size;
  new->holder = 0;
  new->variable = variable;
  new->tally = NULL;
  new->element_size = (int64_t)array->element_size;
  new->is_indexed = new->is_borrowed = false;
  for (int d = 0; d < array->rank; d++) {
    new->bounds[2 * d] = array->lower[d];
    new->bounds[2 * d + 1] = array->extent[d];
  }
  return new;
}

static inline void recycle(pool *pool, block *old) {
  old->below = pool->spare[old->rank];
  pool->spare[old->rank] = old;
}

/* frames.c: threads, the regions that they are in, and those regions' locals */
typedef struct {
  int64_t region;
  block *top;
} frame;

typedef struct { /* what a thread keeps about a site */
  site *site;
  variable *variable;
  tally *tally;
  call_count *calls;
  bool lends; /* its dummies had memory with no owner */
} use;

enum { RECENT = 256 };

typedef struct {
  uintptr_t first, end;
  uint64_t generation;
  block *block; /* NULL: no shared block is there */
} answer;

typedef struct thread {
  _Atomic int64_t live; /* bytes in its locals */
  struct thread *next;
  int64_t record; /* the most that it has seen of those and the shared bytes together */
  int64_t region;
  frame *frames;
  size_t depth, capacity, pushes;
  block *top, *tree;
  pool pool;
  fortap_table uses, tallies, traffic, modules;
  use *entered;
  holder holder;
  type *dynamic_type;
  int64_t steps[MOST_DIMENSIONS]; /* addresses, from which the strides of derived data follow */
  void (*settle)(void);           /* set while it has accesses that are not booked yet */
  answer recent[RECENT];
} thread;

extern THREAD_LOCAL thread *fortap_self;
extern thread *fortap_threads;
thread *fortap_thread_start(void);
void fortap_push_frame(thread *self, int64_t region);
void fortap_pop_frames(thread *self, size_t depth);
block *fortap_local_at(thread *self, uintptr_t address, uintptr_t *first, uintptr_t *end);
void fortap_borrow_locals(thread *self, const block *top);
void fortap_index_locals(thread *self);
block *fortap_block_at(uintptr_t address, uintptr_t *first, uintptr_t *end);

static inline thread *this_thread(void) { return UNLIKELY(!fortap_self) ? fortap_thread_start() : fortap_self; }

static inline void settle(thread *self) {
  if (UNLIKELY(self->settle)) self->settle();
}

/* tallies.c: how many bytes each variable has, now and at the peak */
extern _Atomic int64_t fortap_shared_live;
void fortap_memory_lock(void);
void fortap_memory_unlock(void);
extern THREAD_LOCAL int fortap_lock_depth;
tally *fortap_tally_for(thread *owner, variable *variable, int rank); /* NULL: shared */
void fortap_count_block(thread *owner, block *block, int sign, int64_t born);
void fortap_check_pages(tally *tally, uintptr_t start, uintptr_t size);
void fortap_check_peak(void);
enum { SMALLEST_PAGED = 1 << 17 };

/* The value at the peak is saved only when it is about to change, so a new peak costs nothing. */
static inline void change_tally(tally *tally, int64_t bytes, int blocks) {
  int64_t epoch = __atomic_load_n(&fortap_profile->epoch, __ATOMIC_RELAXED); /* locals take no lock */
  if (tally->epoch != epoch) {
    tally->live_at_peak = tally->live;
    tally->address_at_peak = tally->address;
    tally->epoch = epoch;
  }
  tally->live += bytes;
  tally->blocks += blocks;
}

static inline void add_instance(tally *tally, uintptr_t address, int64_t size, int64_t element_size, const int64_t *bounds) {
  change_tally(tally, size, 1);
  tally->count++;
  if (tally->blocks > tally->most) tally->most = tally->blocks;
  tally->total += size;
  if (tally->blocks == 1) tally->address = (int64_t)address;
  if (UNLIKELY(size > tally->largest)) {
    tally->largest = size;
    tally->element_size = element_size;
    for (int i = 0; i < 2 * tally->rank; i++) tally->bounds[i] = bounds[i];
  }
}

static inline void remove_instance(tally *tally, uintptr_t address, int64_t size) {
  if (UNLIKELY(!tally->resident)) fortap_check_pages(tally, address, (uintptr_t)size);
  change_tally(tally, -size, -1);
}

/* shared.c: static and heap blocks */
extern block *fortap_shared;
extern _Atomic uint64_t fortap_generation; /* changes when they do */
block *fortap_shared_at(thread *self, uintptr_t address, uintptr_t *first, uintptr_t *end);
void fortap_add_static(const site *site, const fortap_array *array);
int64_t fortap_bytes_to_end(const void *address);
void fortap_claim(const site *site, const fortap_array *array, holder holder);
void fortap_freed(void *address);
void fortap_check_all_pages(const block *root);

/* frees.c */
void fortap_follow_frees(void);
extern THREAD_LOCAL void *fortap_last_freed;

/* traffic.c: bytes read and written, by region and variable */
traffic *fortap_traffic_for(thread *self, int64_t region, variable *variable);
void fortap_hand_over_traffic(variable *from, variable *to, int64_t share, int64_t whole);

static inline uint64_t traffic_key(int64_t region, const variable *variable) {
  return fortap_key((uint64_t)region, (uintptr_t)variable);
}

/* fresh.c */
typedef struct {
  uintptr_t start;
  traffic *booked;
  int64_t bytes[2];
} fresh_note;

void fortap_fresh_prepare(void);
void fortap_fresh_allocated(void *address, size_t size);
void fortap_fresh_freed(void *address);
fresh_note *fortap_fresh_at(uintptr_t address, uintptr_t *first, uintptr_t *end, traffic *booked);
void fortap_fresh_name(thread *self);

/* views.c */
void fortap_add_view(const site *site, const fortap_array *array);

#pragma GCC visibility pop
#endif
