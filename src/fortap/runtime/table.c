/* Open addressing with linear probing, at most three quarters full. */
#include "fortap.h"

#include <stdlib.h>
#include <string.h>

static fortap_slot *free_slot(fortap_slot *slots, size_t capacity, uint64_t key) {
  size_t i = key;
  while (slots[i & (capacity - 1)].key) i++;
  return &slots[i & (capacity - 1)];
}

static bool grow(fortap_table *table) {
  size_t capacity = table->capacity ? 2 * table->capacity : 16;
  fortap_slot *slots = calloc(capacity, sizeof *slots);
  if (!slots) return false;
  for (size_t i = 0; i < table->capacity; i++) {
    const fortap_slot *old = &table->slots[i];
    if (old->key) memcpy(free_slot(slots, capacity, old->key), old, sizeof *old);
  }
  free(table->slots);
  table->slots = slots;
  table->capacity = capacity;
  return true;
}

fortap_slot *fortap_table_insert(fortap_table *table, uint64_t key) {
  fortap_slot *slot = fortap_table_find(table, key);
  if (slot) return slot;
  if (4 * (table->used + 1) > 3 * table->capacity && !grow(table)) return NULL;
  slot = free_slot(table->slots, table->capacity, key);
  slot->key = key;
  table->used++;
  return slot;
}
