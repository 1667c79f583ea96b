/* What generated code calls: regions start and end, and arrays are described. */
#include "memory.h"

#include "../descriptor.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_TIME = 1, DUMMIES = 2 }; /* what a region is to describe on entry */
enum { LARGE = 1 << 20 };

THREAD_LOCAL thread *fortap_self;
thread *fortap_threads;
static bool is_started, follows_frees, is_whole_program;

void *fortap_memory_allocate_and_free(void); /* in Fortran */

static void finish(void) {
  if (fortap_self) settle(fortap_self);
  fortap_memory_lock();
  fortap_check_peak();
  fortap_check_all_pages(fortap_shared);
  fortap_profile_close();
  fortap_memory_unlock();
}

static void start(const char *text) {
  is_started = true;
  fortap_profile->step = INT64_MAX / TIMELINE;
  if (getenv("FORTAP_REPLAY")) return; /* that is no run of the program */
  fortap_follow_frees();
  follows_frees = fortap_memory_allocate_and_free() == fortap_last_freed;
  if (!follows_frees) {
    fputs("fortap: warning: no memory profile: the program does not free its arrays through a shared C library. Link it "
          "without -static, and without an allocator of its own.\n", stderr);
    return;
  }
  char *store = fortap_memory_must(fortap_site_value(text, ";store="));
  fortap_profile_open(store);
  free(store);
  fortap_owner_bytes = fortap_bytes_to_end;
  atexit(finish);
}

thread *fortap_thread_start(void) {
  thread *self = fortap_self = memset(fortap_memory_must(aligned_alloc(64, (sizeof *self + 63) / 64 * 64)), 0, sizeof *self);
  fortap_memory_lock();
  self->next = fortap_threads;
  fortap_threads = self;
  fortap_memory_unlock();
  return self;
}

static __attribute__((noinline)) use *new_use(thread *self, int64_t id, const char *text) {
  use *new = fortap_memory_must(calloc(1, sizeof *new));
  fortap_memory_lock();
  if (!is_started) start(text);
  new->site = fortap_site_for(id, text, self->dynamic_type);
  is_whole_program |= new->site->flags & IS_WHOLE_PROGRAM;
  if (new->site->number) (new->calls = fortap_profile_record(RECORD_CALLS, sizeof *new->calls))->region = new->site->number;
  fortap_memory_unlock();
  return ((fortap_slot *)fortap_memory_must(fortap_table_insert(&self->uses, (uint64_t)id)))->pointer = new;
}

static inline use *use_of(thread *self, int64_t id, const char *text) {
  const fortap_slot *slot = fortap_table_find(&self->uses, (uint64_t)id);
  return UNLIKELY(!slot) ? new_use(self, id, text) : slot->pointer;
}

void fortap_push_frame(thread *self, int64_t region) {
  settle(self);
  if (UNLIKELY(self->depth == self->capacity))
    self->frames = fortap_memory_must(realloc(self->frames, (self->capacity = 2 * self->depth + 64) * sizeof(frame)));
  self->frames[self->depth++] = (frame){self->region, self->top};
  self->region = region;
}

static inline void add_live(thread *self, int64_t bytes) {
  atomic_store_explicit(&self->live, atomic_load_explicit(&self->live, memory_order_relaxed) + bytes, memory_order_relaxed);
}

void fortap_pop_frames(thread *self, size_t depth) {
  if (UNLIKELY(depth >= self->depth)) return;
  settle(self);
  const frame *outer = &self->frames[self->depth = depth];
  int64_t before = atomic_load_explicit(&self->live, memory_order_relaxed);
  for (block *old; (old = self->top) != outer->top; recycle(&self->pool, old)) {
    self->top = old->below;
    if (UNLIKELY(old->is_indexed)) fortap_tree_remove(&self->tree, old);
    if (old->is_borrowed) continue;
    if (UNLIKELY(old->rank == 0)) {
      fortap_count_block(self, old, -1, -1);
    } else {
      remove_instance(old->tally, old->start, (int64_t)old->size);
      add_live(self, -(int64_t)old->size);
    }
  }
  self->region = outer->region;
  if (UNLIKELY(before - atomic_load_explicit(&self->live, memory_order_relaxed) >= LARGE)) fortap_check_peak();
}

/* Where accesses are counted exactly, memory with no owner always gets a dummy's name. Otherwise
   it is looked for now and then, as most programs have none. */
void fortap_memory_enter(int64_t id, const char *text, int64_t *todo) {
  thread *self = this_thread();
  use *region = self->entered = use_of(self, id, text);
  fortap_push_frame(self, region->site->number);
  int64_t call = region->calls->count++;
  bool lends = region->site->flags & LENDS && (call % 256 == 0 || region->lends || fortap_profile->counted != COUNTED_SAMPLED);
  *todo = (call ? 0 : FIRST_TIME) | (lends ? DUMMIES : 0);
}

void fortap_memory_leave(void) { fortap_pop_frames(fortap_self, fortap_self->depth - 1); }

void fortap_memory_enter_block(int64_t *depth) {
  thread *self = this_thread();
  fortap_push_frame(self, self->region);
  *depth = (int64_t)self->depth;
}

void fortap_memory_leave_block(int64_t depth) { fortap_pop_frames(this_thread(), (size_t)depth - 1); }

static void push(thread *self, block *new) {
  new->signature = fortap_key((self->top ? self->top->signature : 0) + new->start, new->size << 20 ^ (uintptr_t)new->variable);
  new->below = self->top;
  self->top = new;
}

/* A thread of a team also reaches the locals of the thread that started it. */
void fortap_borrow_locals(thread *self, const block *top) {
  for (const block *theirs = top; theirs; theirs = theirs->below) {
    fortap_array array;
    fortap_block_array(theirs, &array);
    block *copy = new_block(&self->pool, theirs->variable, &array, theirs->size);
    copy->start = theirs->start;
    copy->is_borrowed = true;
    push(self, copy);
  }
}

/* Only lookups need the tree, and a profile of lifetimes makes few. */
void fortap_index_locals(thread *self) {
  for (block *each = self->top; each && !each->is_indexed; each = each->below) {
    fortap_tree_add(&self->tree, each);
    each->is_indexed = true;
  }
}

block *fortap_local_at(thread *self, uintptr_t address, uintptr_t *first, uintptr_t *end) {
  fortap_index_locals(self);
  return fortap_tree_find(self->tree, address, first, end);
}

block *fortap_block_at(uintptr_t address, uintptr_t *first, uintptr_t *end) {
  thread *self = this_thread();
  block *found = fortap_shared_at(self, address, first, end);
  return found ? found : fortap_local_at(self, address, first, end);
}

static __attribute__((noinline)) void name_local(thread *self, use *use, const fortap_array *array) {
  fortap_memory_lock();
  use->variable = fortap_variable_for(use->site, (holder){0, 0});
  if (array->rank == 0) fortap_find_parts(use->variable, (uintptr_t)array->address);
  else if (use->variable->is_counted) use->tally = fortap_tally_for(self, use->variable, array->rank);
  fortap_memory_unlock();
}

static inline void add_local(thread *self, use *use, const fortap_array *array, uintptr_t start, uintptr_t size) {
  if (UNLIKELY(!use->variable)) name_local(self, use, array);
  block *new = new_block(&self->pool, use->variable, array, size);
  new->start = start;
  push(self, new);
  if (UNLIKELY(use->site->role == DUMMY)) {
    new->is_borrowed = self->entered->lends = true;
    return;
  }
  if (UNLIKELY(array->rank == 0)) {
    fortap_count_block(self, new, 1, -1);
  } else {
    add_instance(new->tally = use->tally, start, (int64_t)size, new->element_size, new->bounds);
    add_live(self, (int64_t)size);
  }
  /* Adding up all threads takes the lock, so each does it only when it sets a record of its own. */
  int64_t seen = atomic_load_explicit(&self->live, memory_order_relaxed) + atomic_load_explicit(&fortap_shared_live, memory_order_relaxed);
  if (UNLIKELY(seen > self->record || size >= LARGE || ++self->pushes % 1021 == 0)) {
    if (seen > self->record) self->record = seen;
    fortap_check_peak();
  }
}

/* For the stretches that no other name has. */
static void add_unowned(thread *self, use *use, const fortap_array *array) {
  uintptr_t at, stop, first, end;
  fortap_array_span(array, &at, &stop);
  /* Where all else has a name, it is the compiler's temporary, and not worth a sampled run's time. */
  if (use->site->role == DUMMY && is_whole_program && fortap_profile->counted == COUNTED_SAMPLED && stop - at < LARGE) return;
  for (; at < stop; at = end)
    if (!fortap_block_at(at, &first, &end)) add_local(self, use, array, at, (end < stop ? end : stop) - at);
}

static void describe(int64_t id, const char *text, const fortap_array *array) {
  thread *self = this_thread();
  use *use = use_of(self, id, text);
  const site *site = use->site;
  holder holder = self->holder;
  self->holder.address = 0;
  if (site->role == VIEW) fortap_add_view(site, array);
  else if (site->role == MEMBER) fortap_add_member(fortap_listing, site, array);
  else if (site->role == STATIC) settle(self), fortap_add_static(site, array);
  else if (site->role == LOCAL || site->role == DUMMY) settle(self), add_unowned(self, use, array);
  else if (follows_frees) fortap_claim(site, array, holder);
}

void fortap_memory_array(int64_t id, const char *text, const void *data, const int64_t *lower) {
  fortap_array array;
  describe(id, text, fortap_array_in(&array, data, lower));
}

/* The way of most calls: an array that is new, and has memory of its own. */
void fortap_memory_local(int64_t id, const char *text, const void *data, const int64_t *lower) {
  thread *self = this_thread();
  fortap_array array;
  uintptr_t size = bytes_of(fortap_array_in(&array, data, lower));
  settle(self);
  if (size) add_local(self, use_of(self, id, text), &array, (uintptr_t)array.address, size);
}

void fortap_memory_holder_at(const void *object, int64_t size) { this_thread()->holder = (holder){(uintptr_t)object, (uintptr_t)size}; }

void fortap_memory_step_to(int64_t dimension, const void *element) { this_thread()->steps[dimension - 1] = (int64_t)(uintptr_t)element; }

/* Derived data comes as its first element: an assumed-type dummy cannot take every type. */
void fortap_memory_object_at(int64_t id, const char *text, const void *first, int64_t size, int64_t rank, const int64_t *lower, const int64_t *extent) {
  thread *self = this_thread();
  fortap_array array;
  array.address = first;
  array.element_size = (size_t)size;
  array.rank = (int)rank;
  for (int d = 0; d < rank; size *= extent[d++]) {
    array.lower[d] = lower[d];
    array.extent[d] = extent[d];
    array.stride[d] = self->steps[d] ? self->steps[d] - (int64_t)(uintptr_t)first : size;
    self->steps[d] = 0;
  }
  if (self->dynamic_type) id = (int64_t)fortap_key((uint64_t)id, (uint64_t)self->dynamic_type->id);
  use *use = use_of(self, id, text);
  self->dynamic_type = NULL;
  if (use->site->role != LOCAL || use->site->flags & MAY_OVERLAP) describe(id, text, &array);
  else if (size) settle(self), add_local(self, use, &array, (uintptr_t)first, (uintptr_t)size);
}
