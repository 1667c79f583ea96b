/* An assignment allocates an array and fills it before generated code can name it. So accesses to
   the latest allocations count as those of no array, but are noted, and move once there is a name. */
#include "memory.h"

#include <stdlib.h>

enum { LATEST = 16, MOST_NOTES = 1 << 14 };

static THREAD_LOCAL struct {
  struct {
    uintptr_t start, size;
    fresh_note *note;
  } latest[LATEST];
  unsigned next;
  fresh_note *notes;
  size_t count;
} own;

void fortap_fresh_prepare(void) { own.notes = fortap_memory_must(calloc(MOST_NOTES, sizeof *own.notes)); }

void fortap_fresh_allocated(void *address, size_t size) {
  unsigned at = own.next++ % LATEST;
  own.latest[at].start = (uintptr_t)address;
  own.latest[at].size = size;
  own.latest[at].note = NULL;
}

void fortap_fresh_freed(void *address) {
  for (int at = 0; at < LATEST; at++) {
    if (own.latest[at].start != (uintptr_t)address) continue;
    if (own.latest[at].note) own.latest[at].note->start = 0;
    own.latest[at].start = own.latest[at].size = 0;
  }
}

/* For an address that has no array. Narrows [first, end) as fortap_tree_find does. */
fresh_note *fortap_fresh_at(uintptr_t address, uintptr_t *first, uintptr_t *end, traffic *booked) {
  for (int at = 0; at < LATEST && own.notes; at++) {
    uintptr_t start = own.latest[at].start;
    if (address - start >= own.latest[at].size) continue;
    if (start > *first) *first = start;
    if (start + own.latest[at].size < *end) *end = start + own.latest[at].size;
    fresh_note **note = &own.latest[at].note;
    if ((!*note || (*note)->booked != booked) && own.count < MOST_NOTES) *(*note = &own.notes[own.count++]) = (fresh_note){start, booked, {0, 0}};
    return *note && (*note)->booked == booked ? *note : NULL;
  }
  return NULL;
}

/* With the lock held, and the slots settled. */
void fortap_fresh_name(thread *self) {
  if (!own.count) return;
  for (fresh_note *note = own.notes; note < own.notes + own.count; note++) {
    const block *named = note->start ? fortap_tree_overlap(fortap_shared, note->start, 1) : NULL;
    if (!named || named->start != note->start || !named->rank) continue;
    traffic *to = fortap_traffic_for(self, note->booked->region, named->variable);
    for (int i = 0; i < 2; i++) to->bytes[i] += note->bytes[i], note->booked->bytes[i] -= note->bytes[i];
  }
  own.count = 0;
  for (int at = 0; at < LATEST; at++) own.latest[at].note = NULL;
}
