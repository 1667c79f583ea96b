/* Counts accesses. The assembler has put a probe before each load and store (memory/assembly).
   A probe adds to its slot while the address stays in the slot's range, and comes here otherwise.

   That is in the midst of the program's arithmetic. So the profiler is compiled to use no vector
   register, and calls the C library from here only through keeping_vectors. */
#include "memory.h"

#if defined(__x86_64__) && defined(__ELF__)
#include <cpuid.h>
#include <errno.h>

enum { SLOTS = 1024 };   /* odd ones count writes */
enum { NEAR = 1 << 16 }; /* this much above the stack pointer is taken for stack, not heap */

typedef struct {
  uintptr_t first, length;
  int64_t bytes;
  traffic *traffic;
} slot;

const bool fortap_has_probes = true;
THREAD_LOCAL slot fortap_slots[SLOTS];
static THREAD_LOCAL struct {
  uint16_t used[SLOTS];
  fresh_note *notes[SLOTS];
  struct hint { /* where each slot counted last: the next call most likely does the same */
    traffic *traffic;
    uintptr_t length;
    uint64_t state; /* the region and all live arrays, as they were */
  } hints[SLOTS];
  bool is_prepared;
  int count, teams;
  int64_t twice_weight; /* how many passes the one that is being counted stands for; 0: exact */
  uint64_t random;
} own;

static __attribute__((noinline)) void *keeping_vectors(void *(*work)(void *), void *argument) {
  enum { WITHOUT_TILES = 0xff, OSXSAVE = 1 << 27 };
  static _Atomic int has_xsave = -1;
  unsigned a, b, c, d;
  if (has_xsave < 0) has_xsave = __get_cpuid(1, &a, &b, &c, &d) && c & OSXSAVE;
  _Alignas(64) volatile uint64_t area[4096 / 8];
  for (int i = 512 / 8; i < 576 / 8; i++) area[i] = 0; /* XRSTOR checks its header */
  if (has_xsave) __asm__ volatile("xsave64 %0" : "+m"(area) : "a"(WITHOUT_TILES), "d"(0) : "memory");
  else __asm__ volatile("fxsave64 %0" : "+m"(area) : : "memory");
  int error = errno;
  void *result = work(argument);
  errno = error;
  if (has_xsave) __asm__ volatile("xrstor64 %0" : : "m"(area), "a"(WITHOUT_TILES), "d"(0) : "memory");
  else __asm__ volatile("fxrstor64 %0" : : "m"(area) : "memory");
  return result;
}

static void *prepare_thread(void *unused) {
  this_thread();
  fortap_fresh_prepare();
  own.is_prepared = true;
  return unused;
}

static void *new_traffic(void *variable) { return fortap_traffic_for(fortap_self, fortap_self->region, variable); }

static void book(traffic *traffic, fresh_note *note, int writes, int64_t bytes) {
  if (own.twice_weight) bytes = bytes * own.twice_weight / 2;
  traffic->bytes[writes] += bytes;
  if (note) note->bytes[writes] += bytes;
}

static void settle_slots(void) {
  for (int i = 0; i < own.count; i++) {
    slot *slot = &fortap_slots[own.used[i]];
    book(slot->traffic, own.notes[own.used[i]], own.used[i] & 1, slot->bytes);
    slot->bytes = 0;
    slot->length = 0;
    slot->traffic = NULL;
  }
  own.count = 0;
  fortap_self->settle = NULL;
}

static traffic *traffic_at(uintptr_t address, uintptr_t *first, uintptr_t *end, fresh_note **note, bool *is_lasting) {
  if (UNLIKELY(!own.is_prepared)) keeping_vectors(prepare_thread, NULL);
  if (UNLIKELY(!fortap_profile->counted)) fortap_profile->counted = own.twice_weight ? COUNTED_SAMPLED : COUNTED_EXACTLY;
  const block *block = fortap_block_at(address, first, end);
  variable *variable = block ? block->variable : NULL;
  if (block && block->rank == 0) {
    const part *part = fortap_part_at(block, address, first, end);
    variable = part ? part->variable : NULL;
  }
  const fortap_slot *known = fortap_table_find(&fortap_self->traffic, traffic_key(fortap_self->region, variable));
  traffic *traffic = known ? known->pointer : keeping_vectors(new_traffic, variable);
  uintptr_t stack = (uintptr_t)__builtin_frame_address(0);
  *is_lasting = block || address - stack < NEAR;
  if (!block && *is_lasting) *first = *first > stack ? *first : stack, *end = *end < stack + NEAR ? *end : stack + NEAR;
  *note = *is_lasting ? NULL : fortap_fresh_at(address, first, end, traffic);
  return traffic;
}

/* Before the first region there is no profile to count in. */
static bool is_idle(void) { return !fortap_profile->version; }

#define CALLED_BY_STUB __attribute__((used, force_align_arg_pointer)) static

CALLED_BY_STUB void missed(uintptr_t offset, int64_t number) {
  slot *slot = &fortap_slots[number];
  uintptr_t address = slot->first + offset, end;
  if (slot->traffic) book(slot->traffic, own.notes[number], number & 1, slot->bytes);
  slot->bytes = 0;
  if (is_idle()) return;
  if (!slot->traffic) own.used[own.count++] = (uint16_t)number;
  struct hint *hint = &own.hints[number];
  if (UNLIKELY(!own.is_prepared)) keeping_vectors(prepare_thread, NULL);
  const thread *self = fortap_self;
  uint64_t state = (self->top ? self->top->signature : 0) + (fortap_generation << 24) + (uint64_t)self->region;
  if (hint->state != state || offset >= hint->length) {
    bool is_lasting;
    hint->traffic = traffic_at(address, &slot->first, &end, &own.notes[number], &is_lasting);
    hint->length = end - slot->first;
    hint->state = state - !is_lasting;
  }
  slot->length = hint->length;
  slot->traffic = hint->traffic;
  fortap_self->settle = settle_slots;
}

typedef struct {
  int16_t countdown;
  uint16_t gap : 10, level : 6;
} check;

/* The first passes of a check are all counted, and then ever fewer. A pass stands for half of
   those since the one before it and half of those until the next. */
CALLED_BY_STUB void sampled(uintptr_t offset) {
  static const uint16_t mean_gap[] = {1,  1,  1,  1,  1,  2,  2,  2,  2,  3,  3,  4,  4,   5,   6,   7,   8,   9,   10,  12,  14, 16,
                                      18, 21, 24, 28, 32, 37, 42, 49, 56, 64, 74, 85, 98, 113, 130, 150, 172, 198, 228, 262, 301, 346,
                                      398, 458, 512};
  uintptr_t base;
  __asm__("mov %%fs:0, %0" : "=r"(base));
  check *check = (void *)(base + offset);
  if (own.count) settle_slots();
  own.random = own.random * UINT64_C(6364136223846793005) + (base | 1);
  unsigned mean = mean_gap[check->level], gap = 1 + (unsigned)((own.random >> 40) * (2 * mean - 1) >> 24);
  own.twice_weight = (check->gap ? check->gap : 1) + gap;
  check->countdown = (int16_t)(gap - 1);
  check->gap = gap & 1023;
  if (check->level + 1u < sizeof mean_gap / sizeof *mean_gap) check->level++;
}

static void count_range(uintptr_t address, uintptr_t size, int writes) {
  for (uintptr_t first, end, stop = address + size; address < stop; address = end) {
    fresh_note *note;
    bool is_lasting;
    traffic *traffic = traffic_at(address, &first, &end, &note, &is_lasting);
    book(traffic, note, writes, (int64_t)((end < stop ? end : stop) - address));
  }
}

/* gfortran's own descriptor, which its library takes. */
typedef struct {
  uintptr_t address;
  ptrdiff_t offset;
  size_t element_size;
  int version;
  signed char rank, type;
  short attribute;
  ptrdiff_t span;
  struct {
    ptrdiff_t stride, lower, upper;
  } dimension[];
} descriptor;

static void count_described(const descriptor *array, int writes) {
  uintptr_t size = array && array->address ? array->element_size : 0;
  for (int d = 0; size && d < array->rank; d++)
    size *= array->dimension[d].upper < array->dimension[d].lower ? 0 : (uintptr_t)(array->dimension[d].upper - array->dimension[d].lower + 1);
  if (!size) return;
  uintptr_t first, end;
  fresh_note *note;
  bool is_lasting;
  traffic *traffic = traffic_at(array->address, &first, &end, &note, &is_lasting);
  book(traffic, note, writes, (int64_t)size);
}

static struct {
  int64_t region;
  const block *top;
} team;

static void *join_team(void *unused) {
  thread *self = this_thread();
  bool is_worker = !self->depth;
  fortap_push_frame(self, is_worker ? team.region : self->region);
  if (is_worker) fortap_borrow_locals(self, team.top);
  return unused;
}

/* As memory/assembly/library.py numbers them. To the last two, it adds which argument. */
enum { SYNCHRONISES, FORKS, JOINS, PARTS, SETS, COPIES, READS_ITEM, WRITES_ITEM, READS_DESCRIBED, WRITES_DESCRIBED = 16 };

/* Before a call of a library, with that call's first arguments. */
CALLED_BY_STUB void called(uintptr_t unused, int64_t event, const uintptr_t *argument) {
  (void)unused;
  if (is_idle() && event > PARTS) return;
  if (event <= PARTS && own.count) settle_slots();
  if (event == FORKS && !own.teams && fortap_self) team.region = fortap_self->region, team.top = fortap_self->top;
  if (event == JOINS) own.teams++, keeping_vectors(join_team, NULL);
  if (event == PARTS) own.teams--, fortap_pop_frames(fortap_self, fortap_self->depth - 1);
  if (event == COPIES) count_range(argument[1], argument[2], 0);
  if (event == COPIES || event == SETS) count_range(argument[0], argument[2], 1);
  if (event == READS_ITEM || event == WRITES_ITEM) count_range(argument[1], (uint32_t)argument[2], event == WRITES_ITEM);
  if (event >= READS_DESCRIBED) count_described((const descriptor *)argument[event % 8], event >= WRITES_DESCRIBED);
}

/* Each takes r11 and a number on the stack, and changes no register but the flags. */
#define STUB(name) \
  ".text\n.globl fortap_probe_" #name "\n.type fortap_probe_" #name ", @function\nfortap_probe_" #name ":\n" \
  "push %rax\npush %r11\npush %r10\npush %r9\npush %r8\npush %rcx\npush %rdx\npush %rsi\npush %rdi\n" \
  "mov %r11, %rdi\nmov 80(%rsp), %rsi\nmov %rsp, %rdx\ncall " #name "\n" \
  "pop %rdi\npop %rsi\npop %rdx\npop %rcx\npop %r8\npop %r9\npop %r10\npop %r11\npop %rax\nret\n"
__asm__(STUB(missed) STUB(sampled) STUB(called));
#endif
