/* Each module, and each routine that defines types, has a generated procedure that describes its
   variables or the components of an object. It is found by name, as its file may be plain. */
#include "memory.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HASH = 15 };

THREAD_LOCAL members *fortap_listing;
static THREAD_LOCAL struct question {
  int64_t type; /* 0: the variables */
  uintptr_t object;
  int wanted;
} asked;

static fortap_procedure describer(const char *scope) {
  char symbol[64];
  fortap_procedure found;
  snprintf(symbol, sizeof symbol, "fortap_layout_%.*s", HASH, scope);
  *(void **)&found = dlsym(RTLD_DEFAULT, symbol);
  return found;
}

/* The reference is the hash of the type's scope, then its own. */
type *fortap_type_for(const char *reference) {
  static fortap_table types;
  if (strlen(reference) != 2 * HASH) return NULL;
  int64_t id = strtoll(reference + HASH, NULL, 16);
  fortap_slot *slot = fortap_memory_must(fortap_table_insert(&types, fortap_key((uint64_t)id, 0)));
  if (!slot->pointer) {
    type *new = slot->pointer = fortap_memory_must(calloc(1, sizeof *new));
    new->id = id;
    new->describe = describer(reference);
  }
  return slot->pointer;
}

void fortap_add_member(members *list, const site *site, const fortap_array *array) {
  if (list->count == list->capacity)
    list->items = fortap_memory_must(realloc(list->items, (list->capacity = 2 * list->count + 1) * sizeof(member)));
  member *new = &list->items[list->count++];
  new->site = site;
  new->array.address = array->address;
  new->array.element_size = array->element_size;
  new->array.rank = array->rank;
  for (int d = 0; d < array->rank; d++)
    new->array.lower[d] = array->lower[d], new->array.extent[d] = array->extent[d], new->array.stride[d] = array->stride[d];
}

static void ask(fortap_procedure describe, struct question question) {
  struct question outer = asked;
  asked = question;
  if (describe && question.wanted & WANT_POINTER) fortap_guarded(describe); /* one may never have been set */
  else if (describe) describe();
  asked = outer;
}

void fortap_list_members(type *type, uintptr_t object, int wanted, members *found) {
  members *outer = fortap_listing;
  fortap_listing = found;
  if (type) ask(type->describe, (struct question){type->id, object, wanted});
  fortap_listing = outer;
}

/* The components that lie within an object. Any object tells it for all of its type. */
const members *fortap_embedded_in(type *type, uintptr_t object) {
  static const members none;
  if (!type) return &none;
  if (!type->is_laid_out) {
    fortap_list_members(type, object, WANT_EMBEDDED, &type->embedded);
    for (size_t i = 0; i < type->embedded.count; i++)
      type->embedded.items[i].array.address = (const char *)((uintptr_t)type->embedded.items[i].array.address - object);
    type->is_laid_out = true;
  }
  return &type->embedded;
}

int64_t fortap_memory_asked(void) { return asked.type; }

void *fortap_memory_asked_object(void) { return (void *)asked.object; }

bool fortap_memory_wants(int64_t kind) { return asked.wanted & kind; }

static type *type_in(const char *text) {
  char *reference = fortap_memory_must(fortap_site_value(text, ";type="));
  fortap_memory_lock();
  type *found = fortap_type_for(reference);
  fortap_memory_unlock();
  free(reference);
  return found;
}

void fortap_memory_inherit(const char *text) { fortap_list_members(type_in(text), asked.object, asked.wanted, fortap_listing); }

static type **molds;
static _Atomic int64_t mold_count;

/* The lock is held until the mold is ready. */
int64_t fortap_memory_new_mold(const char *text, int64_t most) {
  type *new = type_in(text);
  fortap_memory_lock();
  if (new->has_mold || mold_count == most) return fortap_memory_unlock(), 0;
  if (!molds) molds = fortap_memory_must(calloc((size_t)most, sizeof *molds));
  (molds[mold_count] = new)->has_mold = true;
  return mold_count + 1;
}

void fortap_memory_mold_is_ready(int64_t number) {
  mold_count = number;
  fortap_memory_unlock();
}

int64_t fortap_memory_mold_count(void) { return mold_count; }

void fortap_memory_has_mold(int64_t number) { this_thread()->dynamic_type = number ? molds[number - 1] : NULL; }

/* Once for each thread, since variables may be threadprivate. */
void fortap_memory_modules(const char *hashes) {
  thread *self = this_thread();
  for (; *hashes != '|'; hashes += HASH) {
    uint64_t key = fortap_string_key((fortap_string){hashes, HASH});
    if (fortap_table_find(&self->modules, key)) continue;
    fortap_memory_must(fortap_table_insert(&self->modules, key));
    ask(describer(hashes), (struct question){0, (uintptr_t)self /* any address will do for a mold */, 0});
  }
}
