/* What a region can see. Generated code describes that just before each call of DALIB_mem_info
   or fortap_locate, so the bounds and associations are those of that moment. */
#include "memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static THREAD_LOCAL members visible;
static THREAD_LOCAL bool is_described;

void fortap_memory_look(void) {
  visible.count = 0;
  is_described = true;
}

/* A pointer that was never set, or whose target is gone, may well say that it is associated. */
static bool is_live(const site *site, const fortap_array *array) {
  uintptr_t start, stop, first, end;
  if (!(site->flags & IS_POINTER)) return true;
  if (array->rank > MOST_DIMENSIONS || !array->address) return false;
  fortap_array_span(array, &start, &stop);
  if (site->flags & IS_HANDED_BACK && fortap_array_readable(array)) return true; /* its owner may be in a plain file */
  const block *owner = fortap_block_at(start, &first, &end);
  return owner && stop >= start && stop - start >= bytes_of(array) && fortap_block_at(stop - (stop > start), &first, &end);
}

void fortap_add_view(const site *site, const fortap_array *array) {
  fortap_memory_lock();
  fortap_forget_readable();
  bool live = is_live(site, array);
  fortap_memory_unlock();
  if (!live) return;
  fortap_add_member(&visible, site, array);
  fortap_array *kept = &visible.items[visible.count - 1].array;
  uintptr_t first, end, slab = bytes_of(kept);
  if (site->flags & IS_ASSUMED_SIZE && slab && fortap_block_at((uintptr_t)kept->address, &first, &end)) {
    /* It reaches as far as the array that it is a part of. */
    kept->extent[kept->rank - 1] = (int64_t)((end - (uintptr_t)kept->address + slab - 1) / slab);
    kept->stride[kept->rank - 1] = (int64_t)slab;
  }
}

typedef struct {
  uintptr_t first;
  size_t order;
  char *text;
} line;

static THREAD_LOCAL struct {
  line *items;
  size_t count, capacity, printed;
} lines;

static void add_line(const char *kind, const char *name, const fortap_array *array, bool assumed_size) {
  char head[96];
  uintptr_t first, end, owner_first, owner_end;
  fortap_array_span(array, &first, &end);
  if (assumed_size && fortap_block_at(first, &owner_first, &owner_end) && owner_end < end) end = owner_end;
  snprintf(head, sizeof head, "  (region=%lld,%s)  0x%08llx:0x%08llx ", (long long)this_thread()->region, kind,
           (unsigned long long)first, (unsigned long long)(end ? end - 1 : 0));
  fortap_text text = {0};
  fortap_text_add(&text, head);
  for (; *name; name++) fortap_text_bytes(&text, &(char){'a' <= *name && *name <= 'z' ? (char)(*name - 'a' + 'A') : *name}, 1);
  for (int d = 0; d < array->rank; d++) {
    fortap_text_number(&text, d ? "," : " (", array->lower[d]);
    if (assumed_size && d == array->rank - 1) fortap_text_add(&text, ":*");
    else fortap_text_number(&text, ":", array->lower[d] + (array->extent[d] > 0 ? array->extent[d] : 0) - 1);
  }
  fortap_text_number(&text, "), size=", (int64_t)array->element_size);
  if (lines.count == lines.capacity) lines.items = fortap_memory_must(realloc(lines.items, (lines.capacity = 2 * lines.count + 16) * sizeof(line)));
  lines.items[lines.count] = (line){first, lines.count, fortap_memory_must(text.failed ? NULL : text.bytes)};
  lines.count++;
}

/* A list would have names without end, so this follows a type that leads to itself only so far. */
enum { DEEPEST = 32 };

static void add_lines(const char *kind, fortap_text *name, const member *whole, fortap_table *seen, int depth) {
  const fortap_array *array = &whole->array;
  size_t length = name->length;
  fortap_text_add(name, whole->site->name);
  if (array->rank) add_line(kind, fortap_memory_must(name->bytes), array, whole->site->flags & IS_ASSUMED_SIZE);
  bool is_pointer = whole->site->flags & IS_POINTER;
  uint64_t key = fortap_key((uintptr_t)array->address, (uintptr_t)whole->site->type);
  if (whole->site->type && bytes_of(array) && !(whole->site->flags & IS_ASSUMED_SIZE) && depth < DEEPEST && !(is_pointer && fortap_table_find(seen, key))) {
    fortap_table_insert(seen, key);
    members inside = {0};
    int64_t position[FORTAP_MAX_RANK] = {0}, index[FORTAP_MAX_RANK];
    for (uintptr_t element = 0, named = name->length; fortap_array_next(array, position, &element); fortap_text_cut(name, named)) {
      for (int d = 0; d < array->rank; d++) index[d] = array->lower[d] + position[d];
      fortap_add_subscripts(name, index, array->rank);
      inside.count = 0;
      fortap_list_members(whole->site->type, element, WANT_EMBEDDED | WANT_ALLOCATABLE | WANT_POINTER, &inside);
      for (const member *each = inside.items; each < inside.items + inside.count; each++)
        if (is_live(each->site, &each->array)) add_lines(kind, name, each, seen, depth + 1);
    }
    free(inside.items);
  }
  fortap_text_cut(name, length);
}

/* With the subscripts of the objects that it is a component of. */
static void add_full_name(fortap_text *name, const block *block, int depth) {
  uintptr_t first, end;
  const struct block *outer = block->holder && depth < DEEPEST ? fortap_block_at(block->holder, &first, &end) : NULL;
  const site *site = block->variable->site;
  if (!outer || outer == block) {
    fortap_text_add(name, block->variable->name);
    return;
  }
  add_full_name(name, outer, depth + 1);
  fortap_add_path(name, outer, (holder){block->holder, 1}, site->holder_type, true);
  fortap_text_add(name, site->role == MEMBER ? site->name : site->suffix);
}

static void add_owners(const block *root) {
  if (!root) return;
  fortap_text name = {0};
  fortap_array array;
  add_full_name(&name, root, 0);
  fortap_block_array(root, &array);
  const char *storage = root->variable->site->storage;
  bool is_shared = !strcmp(storage, "module") || !strcmp(storage, "common");
  if (array.rank) add_line(is_shared ? storage : root->is_indexed ? "local" : "global", fortap_memory_must(name.bytes), &array, false);
  free(name.bytes);
  add_owners(root->left);
  add_owners(root->right);
}

static int by_address(const void *a, const void *b) {
  const line *one = a, *other = b;
  return one->first != other->first ? (one->first > other->first) - (one->first < other->first) : (one->order > other->order) - (one->order < other->order);
}

/* A call from a plain file has no description before it, and gets all arrays that own memory. */
void fortap_memory_list(void) {
  thread *self = this_thread();
  fortap_text name = {0};
  if (!self->uses.used && !fortap_shared) fputs("fortap: DALIB_mem_info knows no arrays: build the program with --memory\n", stderr);
  lines.count = lines.printed = 0;
  fortap_memory_lock();
  for (size_t i = 0; is_described && i < visible.count; i++) {
    fortap_table seen = {0};
    add_lines(visible.items[i].site->storage, &name, &visible.items[i], &seen, 0);
    free(seen.slots);
  }
  fortap_guard_end();
  if (!is_described) fortap_index_locals(self), add_owners(fortap_shared), add_owners(self->tree);
  fortap_memory_unlock();
  free(name.bytes);
  is_described = false;
  if (lines.count) qsort(lines.items, lines.count, sizeof(line), by_address);
}

/* Fortran prints them, to keep their order with the program's own output. NULL after the last. */
const char *fortap_memory_next_line(int64_t *length) {
  if (lines.printed) free(lines.items[lines.printed - 1].text);
  if (lines.printed == lines.count) return NULL;
  *length = (int64_t)strlen(lines.items[lines.printed].text);
  return lines.items[lines.printed++].text;
}

typedef struct {
  const char *name;
  int64_t length, rank, index[MOST_DIMENSIONS];
} found_place;

/* The array that owns the byte, or else the innermost fixed-size component that has it. */
static void find_owner(uintptr_t address, fortap_text *name, found_place *place) {
  uintptr_t first, end;
  const block *block = fortap_block_at(address, &first, &end);
  if (!block) return;
  add_full_name(name, block, 0);
  fortap_add_path(name, block, (holder){address, 0}, NULL, true);
  char *subscripts = name->length && name->bytes[name->length - 1] == ')' ? strrchr(name->bytes, '(') : NULL;
  if (!subscripts) return; /* in a scalar */
  for (char *at = subscripts; *at != ')';) place->index[place->rank++] = strtoll(at + 1, &at, 10);
  place->name = name->bytes;
  place->length = subscripts - name->bytes;
}

/* places: the smallest array in sight that has the byte, and its owner. A length of 0: none. */
void fortap_memory_locate(uintptr_t address, found_place *places) {
  static THREAD_LOCAL fortap_text name;
  memset(places, 0, 2 * sizeof *places);
  fortap_text_cut(&name, 0);
  fortap_memory_lock();
  find_owner(address, &name, &places[1]);
  fortap_memory_unlock();
  places[0] = places[1];
  uintptr_t smallest = UINTPTR_MAX;
  for (const member *each = visible.items; is_described && each < visible.items + visible.count; each++) {
    int64_t index[FORTAP_MAX_RANK];
    if (!each->array.rank || each->site->type || bytes_of(&each->array) >= smallest || !fortap_array_index(&each->array, address, index)) continue;
    smallest = bytes_of(&each->array);
    places[0] = (found_place){each->site->name, (int64_t)strlen(each->site->name), each->array.rank, {0}};
    memcpy(places[0].index, index, (size_t)each->array.rank * sizeof *index);
  }
  is_described = false;
}
