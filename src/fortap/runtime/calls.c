/* Counts the calls of each routine and chooses those to capture.
   Each thread keeps its own stack of captured calls. A local variable in the routine could
   not do that job: SAVE and -fno-automatic would share it between threads and recursions. */
#include "fortap.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_GRIDS = 100 }; /* by default; a `jg` with more values is some other index */
enum { MOST_LISTED = 20 }; /* routines in the closing message */

typedef struct site {
  struct site *next;
  char *routine, *symbol, *text;
  fortap_plan_t *plan;
  fortap_ranges calls;
  bool conditional, first_only, has_state, described;
  _Atomic int64_t captured;
  int64_t total;
} site;

typedef struct { /* the calls of one routine for one grid */
  site *site;
  _Atomic int64_t calls;
  atomic_bool spent; /* no later call will be captured, so threads may count on their own */
} counter;

typedef struct tallies {
  struct tallies *next;
  fortap_table table; /* key -> the counter, and the calls that were not added to it */
  const void *thread;
} tallies;

/* The default model for position-independent code would cost a call on each access. */
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
  int64_t depth, grid;
  bool condition_met;
  fortap_frame *frame, *suspended;
  tallies *tallies;
} self;

static site *first_site, **last_site = &first_site;
static fortap_table sites, counters;
static tallies *all_tallies;
static _Atomic int64_t pairs;
bool fortap_may_be_idle;

static site *new_site(const char *text) {
  enum { ROUTINE, CALLS, WHEN, STORE, RANKS, RANK_FROM, PLAN, SYMBOL, STATE, PREFIX, BACKEND, KEYS };
  static const char *keys[KEYS] = {";routine=", ";calls=", ";when=", ";store=", ";ranks=", ";rank_from=",
                                   ";plan=", ";symbol=", ";state=", ";prefix=", ";backend="};
  static struct settings { /* kept for the life of the program */
    struct settings *next;
    char *value[KEYS];
  } *kept;
  struct settings *settings = malloc(sizeof *settings);
  site *new = calloc(1, sizeof *new);
  if (!settings || !new) return NULL;
  char **value = settings->value;
  for (int i = 0; i < KEYS; i++)
    if (!(value[i] = fortap_site_value(text, keys[i]))) return NULL;
  settings->next = kept;
  kept = settings;
  const char *calls = getenv("FORTAP_CALLS");
  if (!calls || !*calls) calls = value[CALLS];
  new->routine = value[ROUTINE];
  new->symbol = value[SYMBOL];
  size_t length = 0;
  while (text[length++] != '|') continue;
  if (!(new->text = strndup(text, length))) return NULL;
  new->has_state = *value[STATE];
  new->conditional = *value[WHEN];
  new->first_only = !*calls;
  if (!fortap_ranges_parse(&new->calls, *calls ? calls : "all", 1)) return NULL;
  fortap_store_configure(&(fortap_store_settings){value[STORE], value[RANKS], value[PLAN], value[PREFIX],
                                                  value[BACKEND], *value[RANK_FROM]});
  *last_site = new;
  last_site = &new->next;
  return new;
}

/* A thread whose variables stand where another's did has taken its place. That needs no
   pthread key, which would crash a statically linked gfortran program. */
static tallies *claim_tallies(void) {
  tallies *claimed = all_tallies;
  while (claimed && claimed->thread != &self) claimed = claimed->next;
  if (!claimed && (claimed = calloc(1, sizeof *claimed))) {
    *claimed = (tallies){.next = all_tallies, .thread = &self};
    all_tallies = claimed;
  }
  return claimed;
}

static site *site_of(const char *text) {
  fortap_string whole = {text, 0};
  while (text[whole.length] != '|') whole.length++;
  fortap_slot *slot = fortap_table_insert(&sites, fortap_string_key(whole));
  if (slot && !slot->pointer) slot->pointer = new_site(text);
  return slot ? slot->pointer : NULL;
}

static void expect_site(fortap_plan_t *plan) {
  if (plan->site) site_of(plan->site);
  if (plan->has_pointers) fortap_follow_freed();
}

/* Known from the start, a routine that is never called still gets its run and its message. */
void fortap_expect_sites(void) {
  fortap_each_plan(expect_site);
  fortap_note_first_modes();
  fortap_may_be_idle |= !first_site; /* such as a tool that the same build makes */
}

static fortap_slot *new_tally(uint64_t key, const char *text) {
  if (!self.tallies && !(self.tallies = claim_tallies())) return NULL;
  site *routine = site_of(text);
  if (!routine) return NULL;
  fortap_slot *shared = fortap_table_insert(&counters, key);
  if (!shared) return NULL;
  if (!shared->pointer) {
    if (!(shared->pointer = calloc(1, sizeof(counter)))) return NULL;
    ((counter *)shared->pointer)->site = routine;
  }
  fortap_slot *tally = fortap_table_insert(&self.tallies->table, key);
  if (tally) tally->pointer = shared->pointer;
  return tally;
}

static void out_of_memory(void) {
  fortap_lock();
  fortap_store_fail("out of memory");
  fortap_unlock();
}

__attribute__((noinline)) static void push_frame(site *routine, int64_t call) {
  fortap_own_allocations(true);
  fortap_frame *frame = calloc(1, sizeof *frame);
  if (!frame) {
    fortap_own_allocations(false);
    out_of_memory();
    return;
  }
  fortap_lock();
  if (!routine->plan) routine->plan = fortap_load_plan(routine->symbol);
  if (routine->has_state && !routine->plan->site)
    fortap_store_fail("the routine's plan is not in the program; link it with `fortap config --libs`");
  if (routine->plan->has_pointers) fortap_follow_freed();
  fortap_unlock();
  *frame = (fortap_frame){.outer = self.frame, .depth = self.depth, .pair = ++pairs, .plan = routine->plan};
  frame->routine = routine->routine;
  /* The stencils of a file share one plan, which has only the first one's text. */
  frame->is_stencil = strstr(routine->text, ";stencil=");
  frame->site = frame->is_stencil ? routine->text : routine->plan->site;
  frame->site_described = &routine->described;
  fortap_text_add(&frame->meta, "\"call\":");
  fortap_text_integer(&frame->meta, call);
  self.frame = frame;
  routine->captured++;
  fortap_own_allocations(false);
}

static void consider(counter *calls, bool condition_met) {
  site *routine = calls->site;
  if (fortap_replaying) {
    if (fortap_replay_captures(routine->routine)) push_frame(routine, 1);
    return;
  }
  int64_t call = atomic_fetch_add_explicit(&calls->calls, 1, memory_order_relaxed) + 1;
  if (call >= routine->calls.last) calls->spent = true;
  if (routine->conditional && !condition_met) return;
  if (!fortap_ranges_hold(&routine->calls, call)) return;
  if (routine->first_only) {
    bool taken = atomic_exchange(&calls->spent, true);
    if ((routine->conditional ? taken : call > 1) || routine->captured >= MOST_GRIDS) return;
  }
  if (fortap_store_stopped()) calls->spent = true;
  else push_frame(routine, call);
}

__attribute__((noinline)) static void first_call(uint64_t key, const char *text, bool met) {
  fortap_lock();
  fortap_own_allocations(true);
  fortap_slot *tally = new_tally(key, text);
  fortap_own_allocations(false);
  fortap_unlock();
  if (tally) consider(tally->pointer, met);
  else out_of_memory();
}

void fortap_condition_met(void) { self.condition_met = true; }

void fortap_grid(int64_t grid) { self.grid = grid; }

void fortap_enter(int64_t id, const char *text) {
  uint64_t key = fortap_key((uint64_t)id, (uint64_t)self.grid);
  bool condition_met = self.condition_met;
  self.depth++;
  self.grid = 0;
  self.condition_met = false;
  fortap_slot *tally = self.tallies ? fortap_table_find(&self.tallies->table, key) : NULL;
  if (!tally) {
    first_call(key, text, condition_met);
  } else if (atomic_load_explicit(&((counter *)tally->pointer)->spent, memory_order_relaxed)) {
    uint64_t count = atomic_load_explicit(&tally->count, memory_order_relaxed);
    atomic_store_explicit(&tally->count, count + 1, memory_order_relaxed);
  } else {
    consider(tally->pointer, condition_met);
  }
}

void fortap_enter_pure(int64_t id, const char *text) { fortap_enter(id, text); }

void fortap_bypass(void) { self.depth++; }

static inline bool capturing(void) { return self.frame && self.frame->depth == self.depth; }

bool fortap_capturing(void) { return capturing(); }

fortap_frame *fortap_current_frame(void) { return capturing() ? self.frame : NULL; }

static void free_frame(fortap_frame *frame) {
  fortap_unwatch(frame);
  fortap_store_release(frame);
  free(frame->meta.bytes);
  free(frame->kept.slots);
  free(frame->unnamed.slots);
  free(frame->end_name.bytes);
  fortap_free_held(frame->held);
  fortap_free_former_targets(frame);
  free(frame);
}

__attribute__((noinline)) static void pop_frame(void) {
  fortap_frame *frame = self.frame;
  self.frame = frame->outer;
  if (!frame->is_ending) free_frame(frame);
}

void fortap_leave(void) {
  bool captured = capturing();
  self.depth--;
  if (captured) pop_frame();
}

static fortap_frame *take_suspended(int64_t id) {
  fortap_frame **link = &self.suspended;
  while (*link && (*link)->stencil != id) link = &(*link)->outer;
  fortap_frame *frame = *link;
  if (frame) *link = frame->outer;
  return frame;
}

void fortap_suspend(int64_t id) {
  fortap_frame *unfinished = take_suspended(id), *frame = fortap_current_frame();
  if (unfinished) {
    fprintf(stderr, "fortap: warning: %s started again before its END, so a call has no _end savepoint.\n", unfinished->routine);
    free_frame(unfinished);
  }
  self.depth--;
  if (!frame) return;
  self.frame = frame->outer;
  frame->stencil = id;
  frame->outer = self.suspended;
  self.suspended = frame;
}

void fortap_reenter(fortap_frame *frame) {
  self.depth++;
  if (!frame) return;
  frame->outer = self.frame;
  frame->depth = self.depth;
  self.frame = frame;
}

void fortap_resume(int64_t id) { fortap_reenter(take_suspended(id)); }

static void add_up_calls(void) {
  for (size_t i = 0; i < counters.capacity; i++) {
    counter *calls = counters.slots[i].pointer;
    if (calls) calls->site->total += calls->calls;
  }
  for (const tallies *thread = all_tallies; thread; thread = thread->next)
    for (size_t i = 0; i < thread->table.capacity; i++) {
      const fortap_slot *tally = &thread->table.slots[i];
      if (tally->pointer) ((counter *)tally->pointer)->site->total += (int64_t)tally->count;
    }
}

/* Stop before the run, not after hours of it, if the environment asks for nonsense. */
static void check_selection(const char *variable, int64_t lowest) {
  const char *text = getenv(variable);
  fortap_ranges ranges;
  if (!text || !*text) return;
  if (!fortap_ranges_parse(&ranges, text, lowest)) {
    fprintf(stderr, "fortap: error: cannot read %s=%s. Give `all`, or numbers and ranges from %d, "
            "such as 1,5-8 or 10-:10.\n", variable, text, (int)lowest);
    _Exit(2);
  }
  free(ranges.items);
}

/* The launcher defines it, to tell which generated procedures the program has. */
__attribute__((weak)) void fortap_link_all(void);

/* Several shared libraries may each hold a copy of the runtime. These two are exported, so
   that all copies reach the same one, and each does its work once. */
void fortap_start(void) {
  static bool started;
  if (started) return;
  started = true;
  check_selection("FORTAP_CALLS", 1);
  check_selection("FORTAP_RANKS", 0);
  fortap_hook_allocator();
  fortap_store_start();
  if (fortap_link_all) fortap_link_all();
}

static void report_calls(void) {
  long long count = 0, called = 0, calls = 0, captured = 0;
  add_up_calls();
  for (const site *routine = first_site; routine; routine = routine->next) {
    count++;
    called += routine->total > 0;
    calls += routine->total;
    captured += routine->captured;
  }
  if (count > MOST_LISTED)
    fprintf(stderr, "fortap: %lld of %lld routines ran: captured %lld of %lld calls\n", called, count, captured, calls);
  for (const site *routine = first_site; routine; routine = routine->next) {
    bool capped = routine->first_only && routine->captured >= MOST_GRIDS;
    if (count <= MOST_LISTED || capped)
      fprintf(stderr, "fortap: %s: captured %lld of %lld call%s%s\n", routine->routine,
              (long long)routine->captured, (long long)routine->total, routine->total == 1 ? "" : "s",
              capped ? "; for more values of jg, give --calls" : "");
  }
}

void fortap_finish(void) {
  static bool finished;
  fortap_text summary = {0};
  fortap_lock();
  if (!finished && fortap_store_finish(&summary) && !fortap_replaying) {
    report_calls();
    if (!counters.used && !fortap_may_be_idle)
      fputs("fortap: warning: no instrumented routine was called in this process.\n", stderr);
    if (summary.length) fputs(summary.bytes, stderr);
  }
  finished = true;
  free(summary.bytes);
  fortap_unlock();
}

__attribute__((constructor(101))) static void on_load(void) { fortap_start(); }

__attribute__((destructor(101))) static void on_unload(void) { fortap_finish(); }
