/* Bytes read and written, for each thread, region and variable. */
#include "memory.h"

traffic *fortap_traffic_for(thread *self, int64_t region, variable *variable) {
  fortap_slot *slot = fortap_memory_must(fortap_table_insert(&self->traffic, traffic_key(region, variable)));
  if (slot->pointer) return slot->pointer;
  fortap_memory_lock();
  traffic *new = slot->pointer = fortap_profile_record(RECORD_TRAFFIC, sizeof *new);
  new->region = region;
  new->thread = self;
  if (variable) {
    new->variable = variable->number;
    new->next = variable->traffic;
    variable->traffic = new;
  }
  fortap_memory_unlock();
  return new;
}

/* What a routine did to an array that it made for its caller belongs to the caller's name.
   Another thread's counts move only if that thread is at rest. */
void fortap_hand_over_traffic(variable *from, variable *to, int64_t share, int64_t whole) {
  thread *self = this_thread();
  for (traffic *old = from->traffic; old && whole > 0; old = old->next) {
    if ((old->thread != self && old->thread->depth) || !(old->bytes[0] | old->bytes[1])) continue;
    traffic *new = fortap_traffic_for(self, old->region, to);
    for (int i = 0; i < 2; i++) {
      int64_t moved = share < whole ? (int64_t)((__int128)old->bytes[i] * share / whole) : old->bytes[i];
      old->bytes[i] -= moved;
      new->bytes[i] += moved;
    }
  }
}
