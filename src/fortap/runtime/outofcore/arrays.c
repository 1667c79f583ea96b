/* Answers the malloc of an out-of-core array with a mapped file, and learns what the array is.

   Any other allocation that would take much of the budget gets a scratch file too. That covers the
   compiler's temporaries, wherever they arise. */
#include "outofcore.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#ifdef __linux__
#include <malloc.h>
#else
#define malloc_usable_size(address) 0 /* nothing is redirected there */
#endif

enum { SMALLEST_SPILLED = 4 << 20, SMALLEST_EXPECTED = 1 << 18 };
enum { NOTHING, SCRATCH, ADDRESSES }; /* what the statement at hand is to get */

ooc_array *ooc_arrays;
static _Atomic size_t spills_from = SIZE_MAX;
static void *(*next_malloc)(size_t), *(*next_calloc)(size_t, size_t), *(*next_realloc)(void *, size_t);
static void (*next_free)(void *);

static _Thread_local struct {
  int expects;
  size_t least;
  bool has_stat, has_failed;
  const char *site;
  const char *first; /* element of the array that is being described */
  ooc_metadata *shape;
} own;

static char *site_value(const char *site, const char *key) { return ooc_must(fortap_site_value(site, key)); }

static void *mapped(size_t size) {
  int expected = own.expects;
  own.expects = NOTHING; /* this allocates too */
  ooc_lock();
  ooc_region *region = expected == ADDRESSES ? ooc_reserve(size) : ooc_scratch_region(size);
  ooc_unlock();
  if (!region && expected && !own.has_stat) ooc_stop(site_value(own.site, ";at="));
  own.expects = expected;
  own.has_failed = !region;
  if (!region) errno = ENOMEM;
  return region ? region->address : NULL;
}

static bool is_expected(size_t size) { return own.expects && size >= own.least; }

static void *on_malloc(size_t size) {
  if (is_expected(size)) return mapped(size);
  if (size < SMALLEST_SPILLED || spills_from == SIZE_MAX) return next_malloc(size);
  void *address = size >= spills_from ? mapped(size) : NULL;
  if (!address) address = next_malloc(size);
  return address || size >= spills_from ? address : mapped(size);
}

/* A new file holds zeros. */
static void *on_calloc(size_t count, size_t size) {
  size_t bytes;
  bool is_ours = !__builtin_mul_overflow(count, size, &bytes) && (is_expected(bytes) || bytes >= spills_from);
  void *address = is_ours ? mapped(bytes) : NULL;
  return address || (is_ours && own.expects) ? address : next_calloc(count, size);
}

static bool may_be_ours(const void *address) { return address && (uintptr_t)address % OOC_ALIGNMENT == 0; }

static void on_free(void *address) {
  ooc_region *region = NULL;
  if (may_be_ours(address)) {
    ooc_lock();
    region = ooc_region_at(address);
    if (region && region->connection && !region->array->may_be_freed) { /* any new memory would not be the file's */
      ooc_fail("%s is deallocated under another name while %s is open. Do that by its own name, or CLOSE first.", region->array->name, region->array->path);
      ooc_stop(region->array->where);
    }
    ooc_detach(region);
    ooc_release(region);
    ooc_unlock();
  }
  if (!region) next_free(address);
}

static void *on_realloc(void *address, size_t size) {
  size_t old_size = 0;
  bool is_ours = false;
  if (may_be_ours(address)) {
    ooc_lock();
    const ooc_region *region = ooc_region_at(address);
    if (region && region->array && region->size != size) {
      ooc_fail("an assignment gives %s another shape, but its file %s keeps the first", region->array->name, region->array->path);
      ooc_stop(region->array->where);
    }
    if ((is_ours = region)) old_size = region->size;
    ooc_unlock();
  }
  if (is_ours && old_size == size) return address;
  if (!is_ours && !is_expected(size)) return next_realloc(address, size);
  if (!is_ours && address) old_size = malloc_usable_size(address);
  void *new = mapped(size);
  if (new && address) memcpy(new, address, old_size < size ? old_size : size), on_free(address);
  return new;
}

/* Before the profiler, which must see a free first, and before any of the program's code. */
__attribute__((constructor(102))) static void start(void) {
  fortap_redirect("realloc", (fortap_procedure)on_realloc, &next_realloc, false);
  bool is_done = fortap_redirect("free", (fortap_procedure)on_free, &next_free, false) &&
                 fortap_redirect("calloc", (fortap_procedure)on_calloc, &next_calloc, true) &&
                 fortap_redirect("malloc", (fortap_procedure)on_malloc, &next_malloc, true);
  if (!is_done) {
    fputs("fortap: error: out-of-core arrays need Linux and a shared C library. Link without -static, and without an allocator of its own.\n", stderr);
    _Exit(2);
  }
  fortap_call_all("fortap_storage_");
}

/* A replay lacks the program's OPENs, so it gets scratch files. */
bool ooc_is_replay(void) { return getenv("FORTAP_REPLAY"); }

void fortap_ooc_expect(const char *site, bool only_addresses, bool only_large, bool has_stat) {
  /* Not before now: a program may only inquire about files. */
  spills_from = (size_t)(ooc_budget() / 4 > SMALLEST_SPILLED ? ooc_budget() / 4 : SMALLEST_SPILLED);
  own.least = only_large ? SMALLEST_EXPECTED : 0;
  own.site = site;
  own.has_stat = has_stat;
  own.has_failed = false;
  own.expects = only_addresses && !ooc_is_replay() ? ADDRESSES : SCRATCH;
}

void fortap_ooc_expected(void) { own.expects = NOTHING; }

void fortap_ooc_direct(int64_t id, const char *site, const char *file, int64_t rank, int64_t axes, const int64_t *grid, int64_t template_rank,
                       const ooc_directed *template) {
  ooc_lock();
  ooc_array **link = &ooc_arrays, *array;
  while (*link && (*link)->id != id) link = &(*link)->next;
  if ((array = *link)) {
    *link = array->next;
    free(array->path);
  } else {
    array = ooc_must(calloc(1, sizeof *array));
    array->id = id, array->name = site_value(site, ";name="), array->where = site_value(site, ";at=");
  }
  array->next = ooc_arrays;
  ooc_arrays = array;
  array->path = ooc_absolute(file);
  array->rank = (int)rank, array->axes = (int)axes, array->template_rank = (int)template_rank;
  for (int axis = 0; axis < axes; axis++) array->grid[axis] = grid[axis];
  for (int t = 0; t < template_rank; t++) array->template[t] = template[t];
  ooc_unlock();
}

static void add_type(const char *category, int64_t kind, int64_t size) {
  bool is_real = strcmp(category, "real") == 0 || strcmp(category, "complex") == 0, is_wide = strcmp(category, "character") == 0 && kind > 1;
  fortap_text_add(&own.shape->type, "\"type\": \"");
  fortap_text_add(&own.shape->type, is_wide ? kind == 2 ? "ucs2" : "ucs4" : category);
  fortap_text_add(&own.shape->type, is_real && kind == 10 ? "_x87" : is_real && kind == 3 ? "_bfloat" : "");
  fortap_text_number(&own.shape->type, "\", \"size\": ", size);
}

void fortap_ooc_begin(const char *category, int64_t kind, int64_t bits, int64_t rank, const int64_t *lower, const int64_t *extent) {
  own.shape = ooc_must(calloc(1, sizeof *own.shape));
  own.first = NULL;
  own.shape->element_size = bits / 8;
  own.shape->distribution.rank = (int)rank;
  memcpy(own.shape->distribution.lower, lower, (size_t)rank * sizeof *lower);
  memcpy(own.shape->distribution.extent, extent, (size_t)rank * sizeof *extent);
  fortap_text_add(&own.shape->type, "{");
  add_type(category, kind, bits / 8);
}

void fortap_ooc_first_at(const char *element) { own.first = element; }

void fortap_ooc_component_at(const char *name, const char *category, int64_t kind, int64_t bits, const char *first, int64_t rank, const int64_t *extent) {
  fortap_text *type = &own.shape->type;
  fortap_text_quoted(type, strchr(type->bytes, '[') ? ",\n    {\"name\": " : ", \"components\": [\n    {\"name\": ", fortap_string_of(name));
  fortap_text_add(type, ", ");
  add_type(category, kind, bits / 8);
  fortap_text_number(type, ", \"offset\": ", first - own.first);
  fortap_text_list(type, ", \"shape\": [", extent, (int)rank);
  fortap_text_add(type, "}");
}

static ooc_array *array_of(int64_t id) {
  ooc_array *array = ooc_arrays;
  while (array && array->id != id) array = array->next;
  return array;
}

/* As an unknown call, it also stops the compiler from dropping the last stores before a free. */
void fortap_ooc_keep(int64_t id) {
  ooc_lock();
  if (array_of(id)) array_of(id)->may_be_freed = true;
  ooc_unlock();
}

bool fortap_ooc_has_moved(int64_t id, const int64_t *extent) {
  ooc_lock();
  const ooc_region *region = own.first ? ooc_region_at(own.first) : NULL;
  ooc_array *array = array_of(id);
  bool is_same = region && array && region->array == array && !memcmp(region->shape->distribution.extent, extent, (size_t)array->rank * sizeof *extent);
  if (is_same) array->may_be_freed = false;
  ooc_unlock();
  own.first = NULL;
  return !is_same;
}

static bool place(ooc_array *array, ooc_values values) {
  /* An empty array has no element to tell its address, and needs none. */
  ooc_region *region = own.first ? ooc_region_at(own.first) : ooc_reserve(0);
  if (!region || (own.first && region->address != own.first))
    return ooc_fail("%s has memory that is not its file's. Allocate it by its own name, in a file that fortap rewrites.", array->name);
  if (region->array == array) return ooc_fail("an assignment gives %s another shape, but its file %s keeps the first", array->name, array->path);
  if (region->array) return ooc_fail("%s has the memory of %s, which belongs to %s. Copy the values instead.", array->name, region->array->name, region->array->path);
  region->array = array, region->shape = own.shape, region->values = values;
  array->may_be_freed = false;
  own.shape = NULL;
  ooc_catch_faults();
  bool done = ooc_connect(region);
  if (done && !region->connection && values == OOC_ASSIGNED_VALUES) done = ooc_fail("%s is assigned to while %s is not open", array->name, array->path);
  if (!region->connection) mprotect(region->address, region->size, PROT_NONE);
  if (region->values == OOC_SOURCE_VALUES) region->values = OOC_DEFAULT_VALUES;
  if (!own.first && region->connection) ooc_detach(region), ooc_release(region);
  return done;
}

void fortap_ooc_place(int64_t id, const char *site, int64_t values, bool has_stat) {
  fortap_text_add(&own.shape->type, strchr(own.shape->type.bytes, '[') ? "]}" : "}");
  ooc_lock();
  own.has_failed = !ooc_is_replay() && !place(array_of(id), (ooc_values)values);
  ooc_unlock();
  if (own.shape) free(own.shape->type.bytes), free(own.shape);
  own.first = NULL;
  if (own.has_failed && !has_stat) ooc_stop(site_value(site, ";at="));
}

bool fortap_ooc_has_failed(void) { return own.has_failed; }

void fortap_ooc_conclude(bool has_failed, bool is_handled, const char *site) {
  if ((own.has_failed = has_failed) && !is_handled) ooc_stop(site_value(site, ";at="));
}

void fortap_ooc_fail(const char *message) { ooc_fail("%s", message); }

void fortap_ooc_message_into(char *text, int64_t length) {
  size_t used = strnlen(ooc_message(), (size_t)length);
  memset((char *)memcpy(text, ooc_message(), used) + used, ' ', (size_t)length - used);
}

int fortap_ooc_processors(void) { return (int)ooc_default_processors(); }
