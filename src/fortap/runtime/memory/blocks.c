/* Blocks in a treap, by address, and the geometry of arrays. */
#include "memory.h"

#include <stdlib.h>

/* Gives a list of spare blocks. They are never freed, so a stale pointer to one stays readable. */
block *fortap_block_grow(int rank) {
  enum { BATCH = 32 };
  size_t size = sizeof(block) + 2 * (size_t)rank * sizeof(int64_t);
  char *bytes = fortap_memory_must(calloc(BATCH, size));
  for (size_t i = 0; i < BATCH; i++) {
    block *each = (block *)(bytes + i * size);
    each->rank = rank;
    each->below = i + 1 < BATCH ? (block *)(bytes + (i + 1) * size) : NULL;
  }
  return (block *)bytes;
}

static uint64_t priority(const block *block) { return fortap_key((uintptr_t)block, (uintptr_t)block >> 5); }

static bool precedes(const block *a, const block *b) { return a->start != b->start ? a->start < b->start : a < b; }

void fortap_tree_add(block **root, block *added) {
  while (*root && priority(*root) > priority(added)) root = precedes(added, *root) ? &(*root)->left : &(*root)->right;
  block *rest = *root, **left = &added->left, **right = &added->right;
  for (*root = added; rest;) {
    if (precedes(rest, added)) *left = rest, left = &rest->right, rest = rest->right;
    else *right = rest, right = &rest->left, rest = rest->left;
  }
  *left = *right = NULL;
}

void fortap_tree_remove(block **root, const block *removed) {
  while (*root != removed) root = precedes(removed, *root) ? &(*root)->left : &(*root)->right;
  block *left = removed->left, *right = removed->right;
  while (left && right) {
    if (priority(left) > priority(right)) *root = left, root = &left->right, left = left->right;
    else *root = right, root = &right->left, right = right->left;
  }
  *root = left ? left : right;
}

/* Narrows [first, end) to the addresses that have the same answer. */
block *fortap_tree_find(block *root, uintptr_t address, uintptr_t *first, uintptr_t *end) {
  while (root) {
    if (address < root->start) {
      if (root->start < *end) *end = root->start;
      root = root->left;
    } else if (address - root->start >= root->size) {
      if (root->start + root->size > *first) *first = root->start + root->size;
      root = root->right;
    } else {
      *first = root->start;
      *end = root->start + root->size;
      break;
    }
  }
  return root;
}

block *fortap_tree_overlap(block *root, uintptr_t start, uintptr_t size) {
  while (root && (start + size <= root->start || start >= root->start + root->size))
    root = start < root->start ? root->left : root->right;
  return root;
}

void fortap_block_array(const block *block, fortap_array *array) {
  array->address = (const char *)block->origin;
  array->element_size = (size_t)block->element_size;
  array->rank = block->rank;
  int64_t stride = block->element_size;
  for (int d = 0; d < block->rank; stride *= array->extent[d++]) {
    array->lower[d] = block->bounds[2 * d];
    array->extent[d] = block->bounds[2 * d + 1];
    array->stride[d] = stride;
  }
}

/* From its lowest byte to past its highest. */
void fortap_array_span(const fortap_array *array, uintptr_t *first, uintptr_t *end) {
  *first = *end = (uintptr_t)array->address;
  if (!bytes_of(array)) return;
  *end += array->element_size;
  for (int d = 0; d < array->rank; d++)
    *(array->stride[d] < 0 ? first : end) += (uintptr_t)array->stride[d] * (uintptr_t)(array->extent[d] - 1);
}

/* False if no element has that byte: a section has gaps. */
bool fortap_array_index(const fortap_array *array, uintptr_t address, int64_t *index) {
  uintptr_t first, end;
  fortap_array_span(array, &first, &end);
  if (address < first || address >= end) return false;
  int64_t rest = (int64_t)(address - first);
  for (uint32_t done = 0, count = 0; count < (uint32_t)array->rank; count++) {
    int widest = -1;
    for (int d = 0; d < array->rank; d++)
      if (!(done >> d & 1) && (widest < 0 || llabs(array->stride[d]) >= llabs(array->stride[widest]))) widest = d;
    done |= 1u << widest;
    int64_t stride = llabs(array->stride[widest]), last = array->extent[widest] - 1;
    int64_t steps = stride && last ? rest / stride : 0;
    if (steps > last) return false;
    rest -= steps * stride;
    index[widest] = array->lower[widest] + (array->stride[widest] < 0 ? last - steps : steps);
  }
  return rest < (int64_t)array->element_size;
}

/* Start with zeros. `position` counts from 0, and the array must not be empty. */
bool fortap_array_next(const fortap_array *array, int64_t *position, uintptr_t *element) {
  if (!*element) return (*element = (uintptr_t)array->address);
  for (int d = 0; d < array->rank; d++) {
    *element += (uintptr_t)array->stride[d];
    if (++position[d] < array->extent[d]) return true;
    *element -= (uintptr_t)(array->stride[d] * position[d]);
    position[d] = 0;
  }
  return false;
}

void fortap_add_subscripts(fortap_text *text, const int64_t *index, int rank) {
  for (int d = 0; d < rank; d++) fortap_text_number(text, d ? "," : "(", index[d]);
  if (rank) fortap_text_add(text, ")");
}
