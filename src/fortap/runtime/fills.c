/* Puts chosen bytes in what a replayed call should not read: new memory, locals, and some fields.
   An output that changes with them was never set, or comes from something that was not.
   FORTAP_FILL is the suffix of a file beside the script. It holds the byte for memory, the first and last number of the
   locals that fortap_fill_local is to fill, and then pairs of a field's name and bytes to repeat. */
#include "unset.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

enum { CHUNK = 48 << 10, NEAR = 64 << 10, MARGIN = 512 << 10, DEEPEST = 32 << 20 };

int fortap_fill_byte = -1;
static int chosen_byte = -1;
static long first_local, last_local;

/* A fill may well spoil the heap, and a backtrace would then wait for malloc's lock for ever. */
static void crash_quietly(void) {
  static const int signals[] = {SIGABRT, SIGSEGV, SIGBUS, SIGFPE};
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) signal(signals[i], SIG_DFL);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

bool fortap_fills_read(char *text, fortap_script *inputs) {
  chosen_byte = (int)strtol(text, &text, 16);
  first_local = strtol(text, &text, 10);
  last_local = strtol(text, &text, 10);
  if (chosen_byte || text[strspn(text, " \n")]) crash_quietly();
  for (char *name; *(name = fortap_next_word(&text));) {
    fortap_entry *entry = fortap_script_find(inputs, fortap_string_of(name));
    if (!entry || !*(entry->fill = fortap_next_word(&text))) return false;
  }
  if (chosen_byte && !last_local) fortap_fill_static_locals(chosen_byte);
  return true;
}

static void repeat(const char *hex, const fortap_stream *stream) {
  static char bytes[CHUNK]; /* a whole number of any pattern */
  size_t size = strlen(hex) / 2, most = stream->size < CHUNK ? stream->size : CHUNK;
  for (size_t at = 0; at < most; at++)
    bytes[at] = at < size ? (char)strtol((char[]){hex[2 * at], hex[2 * at + 1], 0}, NULL, 16) : bytes[at - size];
  for (size_t done = 0; done < stream->size; done += CHUNK)
    fortap_stream_fill(stream, done, stream->size - done < CHUNK ? stream->size - done : CHUNK, bytes);
}

void fortap_fill_field(const fortap_entry *entry, const fortap_stream *stream) { repeat(entry->fill, stream); }

int fortap_margin_byte(void) { return chosen_byte < 0 || last_local ? 0 : chosen_byte; }

/* glibc fills new memory with the complement, unless it comes from its cache of small blocks. */
static void fill_new_memory(int byte) {
  fortap_fill_byte = byte;
#ifdef __GLIBC__
  mallopt(M_PERTURB, byte < 0 ? 0 : ~byte & 255);
#endif
}

__attribute__((noinline)) static void fill_deep_stack(void) {
  struct rlimit limit;
  size_t size = getrlimit(RLIMIT_STACK, &limit) || limit.rlim_cur > DEEPEST ? DEEPEST : limit.rlim_cur;
  if (size <= 2 * MARGIN) return;
  char below[fortap_fill_byte ? size - MARGIN : MARGIN]; /* further down, it is zero already */
  memset(below, fortap_fill_byte, sizeof below);
  __asm__ volatile("" : : "r"(below) : "memory");
}

void fortap_fills_start(void) {
  if (chosen_byte < 0) return;
  fill_new_memory(last_local ? 0 : chosen_byte);
  fill_deep_stack();
}

void fortap_fills_stop(void) {
  if (fortap_fill_byte >= 0) fill_new_memory(-1);
}

/* It calls nothing and keeps nothing on the stack, so that its array starts where the locals of
   the next routine will. */
#if __has_attribute(no_stack_protector)
__attribute__((no_stack_protector))
#endif
__attribute__((noinline)) bool fortap_fill_stack(bool result) {
  if (fortap_fill_byte < 0) return result;
  volatile uint64_t below[NEAR / 8];
  uint64_t word = (uint64_t)fortap_fill_byte * UINT64_C(0x0101010101010101);
  for (size_t i = 0; i < NEAR / 8; i++) below[i] = word;
  (void)below;
  return result;
}

/* A build that looks for an unset local passes each one here, as its routine starts. */
void fortap_fill_local(fortap_string name, const fortap_array *array) {
  static fortap_table numbers;
  fortap_stream stream;
  char hex[16];
  if (fortap_fill_byte < 0) return;
  fortap_lock();
  fortap_slot *slot = fortap_table_insert(&numbers, fortap_string_key(name));
  if (slot && !slot->number) {
    slot->number = numbers.used;
    fortap_replay_remark("local", name);
  }
  bool is_chosen = slot && first_local <= (long)slot->number && (long)slot->number <= last_local;
  snprintf(hex, sizeof hex, "%02x", is_chosen ? chosen_byte : 0);
  fortap_stream_of(&stream, array);
  repeat(hex, &stream);
  fortap_unlock();
}
