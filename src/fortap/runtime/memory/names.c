/* Sites and variables, and the path from a variable to one of its components. Callers hold the lock. */
#include "memory.h"

#include <stdlib.h>
#include <string.h>

static char *value(const char *text, const char *key) { return fortap_memory_must(fortap_site_value(text, key)); }

/* Programs have many sites, but few files and scopes. */
static char *shared_value(const char *text, const char *key) {
  static fortap_table known;
  char *found = value(text, key);
  fortap_slot *slot = fortap_memory_must(fortap_table_insert(&known, fortap_string_key(fortap_string_of(found))));
  if (slot->pointer) free(found);
  return slot->pointer ? slot->pointer : (slot->pointer = found);
}

/* A site whose data is polymorphic has one of these for each dynamic type. */
site *fortap_site_for(int64_t id, const char *text, type *dynamic) {
  static const char *const roles[] = {"region", "local", "static", "dummy", "claim", "point", "foreign", "fill", "view", "member"};
  static const char *const flags[] = {"provisional", "handed", "deep", "moved", "overlaps", "assumed", "lends", "pointer", "embedded", "whole"};
  static fortap_table sites;
  static int64_t regions;
  fortap_slot *slot = fortap_memory_must(fortap_table_insert(&sites, (uint64_t)id));
  if (slot->pointer) return slot->pointer;
  site *new = slot->pointer = fortap_memory_must(calloc(1, sizeof *new));
  const char *kind = shared_value(text, ";role="), *words = shared_value(text, ";is=");
  *new = (site){id, 0, REGION, 0, value(text, ";name="), shared_value(text, ";suffix="), shared_value(text, ";scope="),
                shared_value(text, ";storage="), shared_value(text, ";file="), shared_value(text, ";line="),
                dynamic ? dynamic : fortap_type_for(shared_value(text, ";type=")), fortap_type_for(shared_value(text, ";holder="))};
  while (new->role < MEMBER && strcmp(roles[new->role], kind)) new->role++;
  for (unsigned i = 0; i < sizeof flags / sizeof *flags; i++) new->flags |= (unsigned)(strstr(words, flags[i]) != NULL) << i;
  if (new->role == REGION && *new->name)
    fortap_profile_names(RECORD_REGION, new->number = ++regions, (const char *[]){new->name, new->file, new->line}, 3);
  return new;
}

static variable *variable_named(const variable *parent, const char *path, const site *site) {
  static fortap_table variables;
  uint64_t key = fortap_key(fortap_key((uintptr_t)parent, (uintptr_t)site), fortap_string_key(fortap_string_of(path)));
  fortap_slot *slot = fortap_memory_must(fortap_table_insert(&variables, key));
  if (slot->pointer) return slot->pointer;
  fortap_text name = {0};
  fortap_text_add(&name, parent ? parent->name : "");
  fortap_text_add(&name, path);
  variable *new = slot->pointer = fortap_memory_must(calloc(1, sizeof *new));
  bool is_embedded = parent && site->flags & IS_EMBEDDED;
  *new = (variable){.number = (int64_t)variables.used, .name = fortap_memory_must(name.bytes), .scope = parent ? parent->scope : site->scope,
                    .site = is_embedded ? parent->site : site, .parent = parent, .type = site->type};
  new->flags = (parent ? parent->flags : site->flags) & (IS_PROVISIONAL | IS_HANDED_BACK);
  new->is_counted = new->site->role != DUMMY && new->site->role != FOREIGN;
  fortap_profile_names(RECORD_VARIABLE, new->number,
                       (const char *[]){new->name, new->scope, new->site->storage, new->site->file, new->site->line}, 5);
  return new;
}

/* The links of a list or a tree all go by the name of the first, or names would never end. */
variable *fortap_component_of(const variable *parent, const char *path, const site *site) {
  for (const variable *above = parent; site->type && above->parent; above = above->parent)
    if (above->type == site->type) return variable_named(above->parent, above->name + strlen(above->parent->name), site);
  return variable_named(parent, path, site);
}

/* The components that lead from a block to an object within it. */
void fortap_add_path(fortap_text *path, const block *block, holder holder, const type *wanted, bool subscripts) {
  fortap_array array;
  fortap_block_array(block, &array);
  for (type *current = block->variable->type; array.element_size;) {
    int64_t index[FORTAP_MAX_RANK];
    if (subscripts && fortap_array_index(&array, holder.address, index)) fortap_add_subscripts(path, index, array.rank);
    uintptr_t offset = (holder.address - (uintptr_t)array.address) % array.element_size, object = holder.address - offset;
    if (current == wanted) return;
    const members *inside = fortap_embedded_in(current, object);
    const member *next = inside->items, *end = next + inside->count;
    while (next < end && (offset - (uintptr_t)next->array.address >= bytes_of(&next->array) || next->array.element_size < holder.size ||
                          (wanted && !next->site->type)))
      next++;
    if (next == end) return;
    fortap_text_add(path, next->site->name);
    array = next->array;
    array.address += object;
    current = next->site->type;
  }
}

/* A component is named after the object that has it, whatever the routine calls that object. */
variable *fortap_variable_for(const site *site, holder holder) {
  static fortap_text path;
  uintptr_t first = 0, end = UINTPTR_MAX;
  const block *outer = holder.address ? fortap_block_at(holder.address, &first, &end) : NULL;
  if (!outer) return variable_named(NULL, site->name, site);
  fortap_text_cut(&path, 0);
  fortap_add_path(&path, outer, holder, site->holder_type, false);
  fortap_text_add(&path, site->suffix);
  return fortap_component_of(outer->variable, fortap_memory_must(path.bytes), site);
}

static void add_parts(variable *whole, type *type, uintptr_t object, size_t offset, fortap_text *path) {
  const members *inside = fortap_embedded_in(type, object + offset);
  for (const member *each = inside->items; each < inside->items + inside->count; each++) {
    size_t length = path->length, at = offset + (uintptr_t)each->array.address;
    fortap_text_add(path, each->site->name);
    if (each->array.rank == 0) {
      add_parts(whole, each->site->type, object, at, path);
    } else if (bytes_of(&each->array)) {
      part *new = fortap_memory_must(malloc(sizeof *new + 2 * (size_t)each->array.rank * sizeof(int64_t)));
      *new = (part){whole->parts, variable_named(whole, fortap_memory_must(path->bytes), each->site), at, bytes_of(&each->array),
                    each->array.element_size, each->array.rank};
      for (int d = 0; d < new->rank; d++) new->bounds[2 * d] = each->array.lower[d], new->bounds[2 * d + 1] = each->array.extent[d];
      whole->parts = new;
    }
    fortap_text_cut(path, length);
  }
}

/* A scalar is no array. Its fixed-size arrays are counted, and the rest only if it is on the heap. */
void fortap_find_parts(variable *scalar, uintptr_t object) {
  if (scalar->has_parts) return;
  fortap_text path = {0};
  if (scalar->is_counted) add_parts(scalar, scalar->type, object, 0, &path);
  free(path.bytes);
  scalar->is_counted &= scalar->site->role != LOCAL && scalar->site->role != STATIC;
  scalar->has_parts = true;
}

/* Narrows [first, end) as fortap_tree_find does. */
const part *fortap_part_at(const block *block, uintptr_t address, uintptr_t *first, uintptr_t *end) {
  for (const part *part = block->variable->parts; part; part = part->next) {
    uintptr_t start = block->origin + part->offset, stop = start + part->size;
    if (address < start && start < *end) *end = start;
    if (address >= stop && stop > *first) *first = stop;
    if (address < start || address >= stop) continue;
    *first = start;
    *end = stop;
    return part;
  }
  return NULL;
}
