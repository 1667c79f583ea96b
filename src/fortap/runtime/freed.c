/* Knows which memory the program has freed, so that a dangling pointer is not followed.

   It intercepts malloc and free, and keeps a bit for each 16 bytes. The bit is set while the memory
   is free or is the runtime's own. A second bit asks for the time at which the memory is next freed.
   This costs nothing but a jump in a program whose captured routines have no pointers. */
#include "device.h"

#if defined(__linux__) && defined(__LP64__)
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

enum { UNIT = 16, LEAF_UNITS = 1 << 22, LEAVES = 1 << 22, PAGE = 4096, DEEPEST_STACK = 64 << 20 };

typedef struct {
  _Atomic uint64_t dead[LEAF_UNITS / 64], watched[LEAF_UNITS / 64];
  _Atomic(void *) freed_at; /* a uint32_t for each unit */
} leaf;

static _Atomic(void *) *leaves;
static bool is_hooked, sees_all; /* every loaded library takes its memory through the hooks */
static atomic_bool is_following;
static _Atomic uint32_t now = 1;
static uint64_t loads;
static _Thread_local __attribute__((tls_model("initial-exec"))) int runtime_depth;

static void *zeros(size_t size) {
  void *new = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return new == MAP_FAILED ? NULL : new;
}

static void *made(_Atomic(void *) *place, size_t size) {
  void *old = *place, *new = old ? NULL : zeros(size);
  if (new && atomic_compare_exchange_strong(place, &old, new)) return new;
  if (new) munmap(new, size);
  return old;
}

static leaf *leaf_of(uintptr_t unit, bool makes) {
  if (unit / LEAF_UNITS >= LEAVES) return NULL;
  _Atomic(void *) *place = &leaves[unit / LEAF_UNITS];
  return makes ? made(place, sizeof(leaf)) : *place;
}

static void note_time(leaf *home, size_t word, uint64_t bits) {
  _Atomic uint32_t *times = home->freed_at;
  home->watched[word] &= ~bits;
  for (; bits; bits &= bits - 1) times[64 * word + (size_t)__builtin_ctzll(bits)] = now;
}

/* For a range of units. With `is_freed`, those that are watched get the time. */
static void mark(uintptr_t unit, uintptr_t end, bool is_dead, bool is_freed) {
  while (unit < end) {
    leaf *home = leaf_of(unit, is_dead);
    uintptr_t stop = (unit / LEAF_UNITS + 1) * LEAF_UNITS < end ? (unit / LEAF_UNITS + 1) * LEAF_UNITS : end;
    for (uintptr_t count; home && unit < stop; unit += count) {
      count = 64 - unit % 64 < stop - unit ? 64 - unit % 64 : stop - unit;
      size_t word = unit % LEAF_UNITS / 64;
      uint64_t bits = ~UINT64_C(0) >> (64 - count) << unit % 64, wanted = is_dead ? bits : 0;
      if (is_freed && home->watched[word] & bits) note_time(home, word, home->watched[word] & bits);
      if ((home->dead[word] & bits) == wanted) continue;
      if (count == 64) atomic_store_explicit(&home->dead[word], wanted, memory_order_relaxed);
      else if (is_dead) home->dead[word] |= bits; /* another thread may own the rest of the word */
      else home->dead[word] &= ~bits;
    }
    unit = stop;
  }
}

/* A block that ends with a page is a mapping of its own, whose addresses may come back as anything. */
static void give_up(void *block, bool is_freed) {
  uintptr_t start = (uintptr_t)block, end = start + malloc_usable_size(block);
  mark((start + UNIT - 1) / UNIT, end / UNIT, end % PAGE != 0, is_freed);
}

static void *taken(void *block, size_t size) {
  if (!block || !is_following) return block;
  if (runtime_depth) give_up(block, false);
  else mark((uintptr_t)block / UNIT, ((uintptr_t)block + size) / UNIT + (size % UNIT || !size), false, false);
  return block;
}

static void (*next_free)(void *);
static void *(*next_malloc)(size_t), *(*next_calloc)(size_t, size_t), *(*next_realloc)(void *, size_t);
static void *(*next_memalign)(size_t, size_t), *(*next_aligned_alloc)(size_t, size_t), *(*next_valloc)(size_t);
static int (*next_posix_memalign)(void **, size_t, size_t);
static char *(*next_strdup)(const char *), *(*next_strndup)(const char *, size_t);

static void on_free(void *block) {
  if (block && is_following) give_up(block, true);
  next_free(block);
}

static void *on_realloc(void *old, size_t size) {
  size_t old_size = old && is_following ? malloc_usable_size(old) : 0;
  if (old_size) give_up(old, true);
  void *new = next_realloc(old, size);
  if (!new && size) taken(old, old_size);
  return taken(new, size);
}

static int on_posix_memalign(void **block, size_t alignment, size_t size) {
  int error = next_posix_memalign(block, alignment, size);
  if (!error) taken(*block, size);
  return error;
}

static char *taken_text(char *text) { return text ? taken(text, strlen(text) + 1) : NULL; }
static void *on_malloc(size_t size) { return taken(next_malloc(size), size); }
static void *on_valloc(size_t size) { return taken(next_valloc(size), size); }
static void *on_calloc(size_t count, size_t size) { return taken(next_calloc(count, size), count * size); }
static void *on_memalign(size_t alignment, size_t size) { return taken(next_memalign(alignment, size), size); }
static void *on_aligned_alloc(size_t alignment, size_t size) { return taken(next_aligned_alloc(alignment, size), size); }
static char *on_strdup(const char *text) { return taken_text(next_strdup(text)); }
static char *on_strndup(const char *text, size_t most) { return taken_text(next_strndup(text, most)); }

static bool hook_all(bool is_again) {
  void *ignored;
#define HOOK(name) fortap_redirect(#name, (fortap_procedure)on_##name, is_again ? (void *)&ignored : (void *)&next_##name, false)
  HOOK(calloc), HOOK(realloc), HOOK(memalign), HOOK(aligned_alloc), HOOK(valloc), HOOK(posix_memalign), HOOK(strdup), HOOK(strndup);
  loads = fortap_load_count();
  return HOOK(malloc) && HOOK(free);
}

/* Before any other hook, so that these see only the C library's own blocks. */
void fortap_hook_allocator(void) { sees_all = is_hooked = hook_all(false); }

extern void *ooc_arrays __attribute__((weak));

/* A library that was loaded since may have taken memory unseen. Hooking it would undo the hooks
   of a memory profile or of out-of-core arrays. */
static void take_in_new_libraries(void) {
  sees_all = !fortap_owner_bytes && !&ooc_arrays && hook_all(true);
  for (size_t i = 0; i < LEAVES; i++)
    if (leaves[i]) madvise(((leaf *)leaves[i])->dead, sizeof((leaf *)0)->dead, MADV_DONTNEED);
}

void fortap_follow_freed(void) {
  if (!is_hooked || (!leaves && !(leaves = zeros(LEAVES * sizeof *leaves)))) return;
  if (sees_all && loads != fortap_load_count()) take_in_new_libraries();
  is_following = true;
}

void fortap_own_allocations(bool starts) { runtime_depth += starts ? 1 : -1; }

/* Below the caller, the thread's stack holds only the locals of routines that have returned. */
static bool is_on_dead_stack(uintptr_t address, uintptr_t top) {
  static _Thread_local void *bottom;
  static _Thread_local uintptr_t end;
  pthread_attr_t about;
  size_t size;
  if (address >= top || top - address > DEEPEST_STACK) return false;
  if (!bottom && pthread_getattr_np(pthread_self(), &about) == 0) {
    pthread_attr_getstack(&about, &bottom, &size);
    pthread_attr_destroy(&about);
    end = (uintptr_t)bottom + size;
  }
  return (uintptr_t)bottom <= address && top <= end;
}

bool fortap_is_freed(const void *address, const void *stack_top) {
  uintptr_t unit = (uintptr_t)address / UNIT;
  const leaf *home = is_following && sees_all ? leaf_of(unit, false) : NULL;
  if (home && home->dead[unit % LEAF_UNITS / 64] >> unit % 64 & 1) return true;
  return is_hooked && is_on_dead_stack((uintptr_t)address, (uintptr_t)stack_top);
}

uint32_t fortap_await_free(const void *address) {
  uintptr_t unit = (uintptr_t)address / UNIT;
  leaf *home = is_following ? leaf_of(unit, true) : NULL;
  if (!home || !made(&home->freed_at, LEAF_UNITS * sizeof(uint32_t))) return 0;
  home->watched[unit % LEAF_UNITS / 64] |= UINT64_C(1) << unit % 64;
  return ++now;
}

bool fortap_was_freed(const void *address, uint32_t since) {
  uintptr_t unit = (uintptr_t)address / UNIT;
  return ((_Atomic uint32_t *)leaf_of(unit, false)->freed_at)[unit % LEAF_UNITS] >= since;
}
#else
void fortap_hook_allocator(void) {}

void fortap_follow_freed(void) {}

void fortap_own_allocations(bool starts) {}

bool fortap_is_freed(const void *address, const void *stack_top) { return false; }

uint32_t fortap_await_free(const void *address) { return 0; }

bool fortap_was_freed(const void *address, uint32_t since) { return false; }
#endif
