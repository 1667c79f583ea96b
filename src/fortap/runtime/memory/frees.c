/* Sees every way in which an array ends: DEALLOCATE, the end of a scope, INTENT(OUT), assignment,
   and files that are not instrumented. They all call free or realloc. */
#include "memory.h"

THREAD_LOCAL void *fortap_last_freed;
static void (*next_free)(void *);
static void *(*next_realloc)(void *, size_t), *(*next_malloc)(size_t);

extern const bool fortap_has_probes __attribute__((weak)); /* only if something refers to probes.c */

static void *on_malloc(size_t size) {
  void *address = next_malloc(size);
  if (address) fortap_fresh_allocated(address, size);
  return address;
}

static void on_free(void *address) {
  if (next_malloc) fortap_fresh_freed(address);
  fortap_freed(fortap_last_freed = address);
  next_free(address);
}

static void *on_realloc(void *address, size_t size) {
  if (next_malloc) fortap_fresh_freed(address);
  fortap_freed(address);
  address = next_realloc(address, size);
  if (next_malloc && address) fortap_fresh_allocated(address, size);
  return address;
}

void fortap_follow_frees(void) {
  if (&fortap_has_probes) fortap_redirect("malloc", (fortap_procedure)on_malloc, &next_malloc, true);
  fortap_redirect("realloc", (fortap_procedure)on_realloc, &next_realloc, false);
  fortap_redirect("free", (fortap_procedure)on_free, &next_free, false);
}
