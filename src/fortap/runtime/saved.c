/* Only a routine can name its saved locals, so it describes them itself, when it starts and
   when it ends, for as long as fortap_saved asks it to. Their values at its first start join
   the captured call's first savepoint. Where they were at its last end serves the second. */
#include "unset.h"

#include <stdatomic.h>
#include <stdlib.h>

static fortap_frame *_Atomic watching;
static _Thread_local bool visiting;

/* The visit in progress. The lock is held throughout. */
static fortap_frame *frame;
static bool restoring;

void fortap_watch(fortap_frame *started) {
  if (!started->plan->watches) return;
  started->next_watching = watching;
  watching = started;
}

void fortap_record_saved(fortap_frame *ended) {
  for (const fortap_scope *scope = ended->plan->scopes; scope; scope = scope->next) {
    const fortap_slot *slot = scope->saved_by ? fortap_table_find(&ended->saved, (uint64_t)scope->saved_by) : NULL;
    if (slot) fortap_walk_held(slot->pointer);
  }
}

void fortap_unwatch(fortap_frame *ended) {
  if (!ended->plan->watches) return;
  fortap_lock();
  if (watching == ended) watching = ended->next_watching;
  for (fortap_frame *other = watching; other; other = other->next_watching)
    if (other->next_watching == ended) other->next_watching = ended->next_watching;
  fortap_unlock();
  for (size_t i = 0; i < ended->saved.capacity; i++) fortap_free_held(ended->saved.slots[i].pointer);
  free(ended->saved.slots);
}

static fortap_scope *scope_in(const fortap_plan_t *plan, int64_t id) {
  fortap_scope *scope = plan ? plan->scopes : NULL;
  while (scope && scope->saved_by != id) scope = scope->next;
  return scope;
}

static bool start_restoring(int64_t id) {
  fortap_scope *scope = scope_in(fortap_replay_plan(), id);
  if (!scope || (!restoring && scope->restored_in == fortap_restoration)) return false;
  scope->restored_in = fortap_restoration;
  fortap_walk_begin(FORTAP_RESTORE, scope->selection);
  return restoring = true;
}

static void finish_visit(int64_t id, bool at_end) {
  fortap_held *held = fortap_walk_end();
  fortap_slot *slot = fortap_table_insert(&frame->saved, (uint64_t)id);
  if (!slot) {
    fortap_store_fail("out of memory");
  } else if (at_end) {
    fortap_free_held(slot->pointer);
    slot->pointer = held;
  } else if (!fortap_replaying) {
    fortap_store_commit();
  }
}

__attribute__((noinline)) static bool next_visit(int64_t id, bool at_end) {
  if (!visiting) {
    fortap_lock();
    visiting = true;
    if (!at_end && start_restoring(id)) return true;
    frame = watching;
  } else if (restoring) {
    fortap_walk_end();
    if (fortap_restore_again()) return start_restoring(id);
    restoring = false;
    frame = watching;
  } else {
    finish_visit(id, at_end);
    frame = frame->next_watching;
  }
  for (; frame; frame = frame->next_watching) {
    const fortap_scope *scope = scope_in(frame->plan, id);
    if (!scope || at_end != (fortap_table_find(&frame->saved, (uint64_t)id) != NULL)) continue;
    if (!at_end && !fortap_replaying) fortap_store_begin_more(frame);
    fortap_walk_begin(at_end ? FORTAP_HOLD : fortap_replaying ? FORTAP_IDLE : FORTAP_RECORD, scope->selection);
    if (!at_end) fortap_walk_for(frame, true);
    return true;
  }
  visiting = false;
  fortap_unlock();
  return false;
}

bool fortap_saved_start(int64_t id) {
  return (atomic_load_explicit(&watching, memory_order_relaxed) || fortap_replaying) && fortap_fill_stack(next_visit(id, false));
}

bool fortap_saved_end(int64_t id) {
  return atomic_load_explicit(&watching, memory_order_relaxed) && next_visit(id, true);
}
