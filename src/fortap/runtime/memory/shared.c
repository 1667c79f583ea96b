/* Static and heap blocks. Generated code says whose the memory is; the C library says when it goes. */
#include "memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

block *fortap_shared;
_Atomic uint64_t fortap_generation = 1;
static pool spare;

/* How many blocks start at addresses with this hash: most frees are of other memory, and take no lock. */
static _Atomic uint16_t starts[1 << 16];

static _Atomic uint16_t *starts_at(uintptr_t address) { return &starts[(address * UINT64_C(0x9e3779b97f4a7c15)) >> 48]; }

static void note_change(const block *block, int sign) {
  _Atomic uint16_t *count = starts_at(block->start);
  if (*count < UINT16_MAX) atomic_store_explicit(count, (uint16_t)(*count + sign), memory_order_relaxed);
  atomic_store_explicit(&fortap_generation, fortap_generation + 1, memory_order_release);
}

block *fortap_shared_at(thread *self, uintptr_t address, uintptr_t *first, uintptr_t *end) {
  answer *known = &self->recent[(address >> 10 ^ address >> 18) % RECENT];
  if (known->generation != atomic_load_explicit(&fortap_generation, memory_order_acquire) || address < known->first || address >= known->end) {
    fortap_memory_lock();
    known->first = 0;
    known->end = UINTPTR_MAX;
    known->block = fortap_tree_find(fortap_shared, address, &known->first, &known->end);
    known->generation = fortap_generation;
    fortap_memory_unlock();
  }
  *first = known->first;
  *end = known->end;
  return known->block;
}

static void take_out(block *old, int64_t born) {
  fortap_count_block(NULL, old, -1, born);
  fortap_tree_remove(&fortap_shared, old);
  note_change(old, -1);
  recycle(&spare, old);
}

static block *put_in(variable *variable, const fortap_array *array, uintptr_t start, uintptr_t size, int64_t born) {
  if (array->rank == 0) fortap_find_parts(variable, (uintptr_t)array->address);
  block *new = new_block(&spare, variable, array, size);
  new->start = start;
  new->epoch = born < 0 ? fortap_profile->epoch : born;
  fortap_tree_add(&fortap_shared, new);
  note_change(new, 1);
  fortap_count_block(NULL, new, 1, born);
  return new;
}

/* COMMON and EQUIVALENCE give memory several names. The first one keeps it. */
void fortap_add_static(const site *site, const fortap_array *array) {
  fortap_memory_lock();
  for (uintptr_t at = (uintptr_t)array->address, stop = at + bytes_of(array), first, end; at < stop; at = end) {
    first = 0, end = stop;
    block *there = fortap_tree_find(fortap_shared, at, &first, &end);
    if (!there) there = put_in(fortap_variable_for(site, (holder){0, 0}), array, at, end - at, -1);
    there->variable->is_overlaid |= there->start > (uintptr_t)array->address || there->start + there->size < stop;
  }
  fortap_check_peak();
  fortap_memory_unlock();
}

/* From there to the end of the array that owns the address; 0 if none is known to. Of overlaid
   arrays, there is no telling which was passed, so it is the end of the last. */
int64_t fortap_bytes_to_end(const void *address) {
  uintptr_t at = (uintptr_t)address, first, end = at, next_end;
  fortap_memory_lock();
  const block *owner = fortap_block_at(at, &first, &end), *next = owner;
  if (owner && owner->variable->site->role == DUMMY) owner = NULL;
  if (owner && (owner->variable->type || !owner->rank) && !fortap_part_at(owner, at, &first, &end)) owner = NULL;
  while (owner && next->variable->is_overlaid && (next = fortap_block_at(end, &first, &next_end)) && next->variable->is_overlaid)
    end = next_end;
  fortap_memory_unlock();
  return owner ? (int64_t)(end - at) : 0;
}

static bool has_bounds(const block *block, const fortap_array *array) {
  for (int d = 0; d < array->rank && d < block->rank; d++)
    if (block->bounds[2 * d] != array->lower[d] || block->bounds[2 * d + 1] != array->extent[d]) return false;
  return block->rank == array->rank;
}

static bool is_whole(const block *block, const fortap_array *array) {
  return block && block->start == (uintptr_t)array->address && block->size == bytes_of(array);
}

/* MOVE_ALLOC always renames. Otherwise a name takes memory over, with its past, as follows:

     from a dummy or a result   any other name
     from a local pointer       a name that lasts
     from a name that lasts     none */
static bool may_take_over(const variable *new, const variable *old) {
  if (!(old->flags & IS_PROVISIONAL) || (new->scope == old->scope && strcmp(new->name, old->name) == 0)) return false;
  for (const variable *above = new->parent; above; above = above->parent)
    if (above == old) return false; /* a ring would be named after itself */
  return !(new->flags & IS_PROVISIONAL) || old->flags & IS_HANDED_BACK;
}

/* Returns the variable that has the memory now. `how` is the site of the statement. */
static variable *place(const site *how, variable *variable, const fortap_array *array, uintptr_t holder) {
  uintptr_t start = (uintptr_t)array->address, size = bytes_of(array);
  block *old = fortap_tree_overlap(fortap_shared, start, size);
  int64_t born = -1;
  bool is_made = true;
  if (is_whole(old, array)) {
    struct variable *owner = old->variable;
    bool is_moved = how->flags & IS_MOVED && variable != owner;
    if (!is_moved && !may_take_over(variable, owner)) variable = owner;
    if (variable == owner && (how->role == POINT || how->role == FOREIGN || old->rank != array->rank || has_bounds(old, array))) return owner;
    if (!is_moved || owner->flags & IS_HANDED_BACK) born = old->epoch;
    if (born >= 0 && variable != owner && old->tally) fortap_hand_over_traffic(owner, variable, (int64_t)size, old->tally->live);
    if (born < 0 && old->tally) old->tally->resident = 1, is_made = false; /* its new name will tell */
    take_out(old, born);
  } else if (how->role == POINT || (old && how->role == FOREIGN && old->variable->is_counted)) {
    return NULL;
  } else { /* anything that is still here was freed unseen, or was never ours */
    while ((old = fortap_tree_overlap(fortap_shared, start, size))) {
      if (old->tally) old->tally->resident = 1;
      take_out(old, -1);
    }
  }
  block *new = put_in(variable, array, start, size, born);
  new->holder = holder;
  if (!is_made && new->tally) new->tally->count--, new->tally->total -= (int64_t)size;
  return variable;
}

typedef struct {
  variable *variable;
  type *type;
  uintptr_t start, end, element_size;
} objects;

static struct {
  objects *items;
  size_t count, capacity;
} pending; /* no recursion: a list of allocatables can be millions long */

static void expect_components(variable *variable, type *type, const fortap_array *array) {
  if (!type || !variable) return;
  if (pending.count == pending.capacity)
    pending.items = fortap_memory_must(realloc(pending.items, (pending.capacity = 2 * pending.count + 16) * sizeof(objects)));
  uintptr_t start = (uintptr_t)array->address;
  pending.items[pending.count++] = (objects){variable, type, start, start + bytes_of(array), array->element_size};
}

/* Assignment, SOURCE= and MOVE_ALLOC bring components that no statement names. */
static void claim_components(const site *how) {
  static members found;
  while (pending.count) {
    objects *next = &pending.items[pending.count - 1], object = *next;
    if ((next->start += next->element_size) >= next->end) pending.count--;
    found.count = 0;
    fortap_list_members(object.type, object.start, WANT_EMBEDDED | WANT_ALLOCATABLE, &found);
    for (const member *each = found.items; each < found.items + found.count; each++) {
      bool is_embedded = each->site->flags & IS_EMBEDDED, is_deep = each->site->flags & IS_DEEP;
      if (!bytes_of(&each->array) || (is_embedded && !is_deep)) continue;
      variable *variable = fortap_component_of(object.variable, each->site->name, each->site);
      if (!is_embedded) variable = place(how, variable, &each->array, object.start);
      if (is_deep) expect_components(variable, each->site->type, &each->array);
    }
  }
}

void fortap_claim(const site *site, const fortap_array *array, holder holder) {
  thread *self = this_thread();
  uintptr_t first, end, size = bytes_of(array);
  if (!size || !array->address) return;
  if (site->role != FILL && !(site->flags & (IS_DEEP | IS_MOVED))) { /* most assignments change nothing */
    const block *known = fortap_shared_at(self, (uintptr_t)array->address, &first, &end);
    if (site->role == POINT && (!is_whole(known, array) || !(known->variable->flags & IS_PROVISIONAL))) return;
    if (is_whole(known, array) && has_bounds(known, array) && (!(known->variable->flags & IS_PROVISIONAL) || known->variable->site == site)) return;
  }
  if (site->role == FOREIGN && fortap_local_at(self, (uintptr_t)array->address, &first, &end)) return;
  fortap_array_span(array, &first, &end);
  if (first != (uintptr_t)array->address || end - first != size) return; /* a section */
  settle(self);
  fortap_memory_lock();
  int64_t before = fortap_shared_live;
  variable *variable = fortap_variable_for(site, site->role == FILL ? (struct holder){first, size} : holder);
  if (site->role != FILL) variable = place(site, variable, array, holder.address);
  if (site->flags & IS_DEEP) expect_components(variable, site->type, array);
  claim_components(site);
  fortap_fresh_name(self);
  if (fortap_shared_live != before) fortap_check_peak();
  fortap_memory_unlock();
}

void fortap_freed(void *address) {
  if (!atomic_load_explicit(starts_at((uintptr_t)address), memory_order_relaxed) || fortap_lock_depth) return;
  if (fortap_self) settle(fortap_self);
  fortap_memory_lock();
  block *old = fortap_tree_overlap(fortap_shared, (uintptr_t)address, 1);
  if (old && old->start == (uintptr_t)address) {
    take_out(old, -1);
    fortap_check_peak();
  }
  fortap_memory_unlock();
}

void fortap_check_all_pages(const block *root) {
  if (!root) return;
  if (root->tally && !root->tally->resident) fortap_check_pages(root->tally, root->start, root->size);
  for (const part *part = root->variable->parts; part; part = part->next)
    if (part->variable->tally && !part->variable->tally->resident) fortap_check_pages(part->variable->tally, root->origin + part->offset, part->size);
  fortap_check_all_pages(root->left);
  fortap_check_all_pages(root->right);
}
