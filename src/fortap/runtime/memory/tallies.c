/* How many bytes each variable has, now and at the peak. */
#include "memory.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

_Atomic int64_t fortap_shared_live;
THREAD_LOCAL int fortap_lock_depth;
static atomic_bool is_locked;

/* No mutex: the probes take this lock with the program's vector registers live. */
void fortap_memory_lock(void) {
  if (fortap_lock_depth++) return;
  for (unsigned tries = 1; atomic_exchange_explicit(&is_locked, true, memory_order_acquire);)
    while (atomic_load_explicit(&is_locked, memory_order_relaxed))
      if (++tries % 1024 == 0) sched_yield();
}

void fortap_memory_unlock(void) {
  if (!--fortap_lock_depth) atomic_store_explicit(&is_locked, false, memory_order_release);
}

tally *fortap_tally_for(thread *owner, variable *variable, int rank) {
  fortap_slot *slot = owner ? fortap_memory_must(fortap_table_insert(&owner->tallies, fortap_key((uintptr_t)variable, 0))) : NULL;
  tally *found = slot ? slot->pointer : variable->tally;
  if (found) return found;
  fortap_memory_lock();
  found = fortap_profile_record(RECORD_TALLY, sizeof *found + 2 * (size_t)rank * sizeof(int64_t));
  found->rank = rank;
  found->variable = variable->number;
  fortap_memory_unlock();
  return slot ? (slot->pointer = found) : (variable->tally = found);
}

static int64_t count(tally *tally, uintptr_t address, int64_t size, int64_t element_size, const int64_t *bounds, int sign, int64_t born) {
  if (sign > 0) add_instance(tally, address, size, element_size, bounds);
  else if (born < 0) remove_instance(tally, address, size);
  else change_tally(tally, -size, -1), tally->count--, tally->total -= size;
  if (born >= 0 && born < fortap_profile->epoch) {
    tally->live_at_peak += sign * size;
    if (sign > 0 && !tally->address_at_peak) tally->address_at_peak = (int64_t)address;
  }
  return sign * size;
}

/* Adds or removes a block. With `born`, the epoch in which it was made, its past goes with it. */
void fortap_count_block(thread *owner, block *block, int sign, int64_t born) {
  int64_t change = 0, rest = (int64_t)block->size;
  for (const part *part = block->variable->parts; part && block->start == block->origin; part = part->next) {
    if (part->offset + part->size > block->size) continue;
    change += count(fortap_tally_for(owner, part->variable, part->rank), block->origin + part->offset, (int64_t)part->size,
                    (int64_t)part->element_size, part->bounds, sign, born);
    rest -= (int64_t)part->size;
  }
  if (block->variable->is_counted) {
    block->tally = fortap_tally_for(owner, block->variable, block->rank);
    change += count(block->tally, block->start, rest, block->element_size, block->bounds, sign, born);
  }
  _Atomic int64_t *live = owner ? &owner->live : &fortap_shared_live;
  atomic_store_explicit(live, atomic_load_explicit(live, memory_order_relaxed) + change, memory_order_relaxed);
}

/* An out-of-core array cannot be read while its file is closed. */
static bool is_zero(uintptr_t first, uintptr_t end) {
  fortap_memory_lock();
  fortap_forget_readable();
  bool is_readable = fortap_array_readable(&(fortap_array){.address = (const char *)first, .element_size = end - first});
  fortap_memory_unlock();
  if (!is_readable) return false;
  while (first < end && !*(const volatile char *)first) first++;
  return first == end;
}

/* The system gives a large array its pages when they are first touched. It shares those at its
   ends with other data, so there the bytes must tell. A small array counts as touched. */
void fortap_check_pages(tally *tally, uintptr_t start, uintptr_t size) {
  unsigned char resident[1024];
  uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), first = (start + page - 1) / page * page, end = (start + size) / page * page;
  bool touched = size < SMALLEST_PAGED;
  for (uintptr_t at = first; !touched && at < end; at += page * sizeof resident) {
    uintptr_t pages = (end - at) / page < sizeof resident ? (end - at) / page : sizeof resident;
    touched = mincore((void *)at, pages * page, (void *)resident) != 0;
    for (uintptr_t i = 0; i < pages && !touched; i++) touched = resident[i] & 1;
  }
  if (touched || !is_zero(start, first) || !is_zero(end, start + size)) tally->resident = 1;
  else tally->absent++;
}

void fortap_check_peak(void) {
  fortap_memory_lock();
  int64_t total = fortap_shared_live;
  for (const thread *each = fortap_threads; each; each = each->next) total += atomic_load_explicit(&each->live, memory_order_relaxed);
  int64_t now = fortap_profile_tick(total);
  if (total > fortap_profile->peak) {
    __atomic_fetch_add(&fortap_profile->epoch, 1, __ATOMIC_RELAXED);
    fortap_profile->peak = total;
    fortap_profile->peak_time = now;
    fortap_profile->peak_region = fortap_self ? fortap_self->region : 0;
  }
  fortap_memory_unlock();
}
