/* Replays one call in place of the main program, if FORTAP_REPLAY names a script.
   The script's first words are: the plan's symbol, the routine, the data file (relative to the
   script), and 1 or 0 for whether to start MPI, whether the call may finalise an argument, and
   whether outputs to verify follow the inputs. */
#include "unset.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static fortap_script inputs, outputs;
static fortap_plan_t *plan;
static const char *routine;
static FILE *report; /* for Python; without it, messages are for people */
static bool failed, uses_mpi, may_finalise;
static bool entering; /* the inputs are restored, and the routine has not started yet */
static int64_t repeats, runs, started_at;
static int rounds;

static int64_t number_in(const char *variable) {
  const char *text = getenv(variable);
  return text ? strtoll(text, NULL, 10) : 0;
}

void fortap_replay_problem(const char *kind, fortap_string name) {
  fprintf(report ? report : stderr, report ? "%s %.*s\n" : "fortap: error: cannot replay (%s): %.*s\n",
          kind, (int)name.length, name.bytes);
  failed = true;
}

void fortap_replay_remark(const char *kind, fortap_string text) {
  if (report) fprintf(report, "%s %.*s\n", kind, (int)text.length, text.bytes);
}

void fortap_replay_check(void) {
  if (failed) exit(2);
}

static void refuse(const char *kind, const char *what) {
  fortap_replay_problem(kind, fortap_string_of(what));
  fortap_replay_check();
}

/* The runtime is not linked with MPI, and uses it only if the program has it. */
static void call_mpi(const char *name, void *first, void *second) {
  int (*function)(void *, void *);
  *(void **)&function = dlsym(RTLD_DEFAULT, name);
  if (function) function(first, second);
}

int fortap_mpi_size(void) {
  int started = 0, ended = 0;
  fortap_job job;
  call_mpi("MPI_Initialized", &started, NULL);
  call_mpi("MPI_Finalized", &ended, NULL);
  if (!started || ended) return 0;
  fortap_job_from_environment(&job);
  free(job.identity.bytes);
  return job.size > 0 ? (int)job.size : 1;
}

static char *read_whole(const char *path) {
  struct stat about;
  FILE *file = fopen(path, "r");
  char *text = file && fstat(fileno(file), &about) == 0 ? calloc((size_t)about.st_size + 1, 1) : NULL;
  if (!text || fread(text, 1, (size_t)about.st_size, file) != (size_t)about.st_size) refuse("script", path);
  fclose(file);
  return text;
}

static const char *read_script(const char *stem) {
  fortap_job job;
  fortap_text path = {0};
  fortap_job_from_environment(&job);
  fortap_text_add(&path, stem);
  if (access(stem, F_OK) && job.rank >= 0) { /* one for each rank */
    fortap_text_add(&path, ".");
    fortap_text_integer(&path, job.rank);
  }
  char *text = read_whole(path.bytes), *symbol = fortap_next_word(&text);
  routine = fortap_next_word(&text);
  const char *data_name = fortap_next_word(&text), *slash = strrchr(path.bytes, '/');
  size_t folder_length = slash ? (size_t)(slash + 1 - path.bytes) : 0;
  uses_mpi = *fortap_next_word(&text) == '1';
  may_finalise = *fortap_next_word(&text) == '1';
  bool verifies = *fortap_next_word(&text) == '1';
  size_t script_length = path.length;
  fortap_text_add(&path, ".");
  fortap_text_add(&path, getenv("FORTAP_FILL") ? getenv("FORTAP_FILL") : "");
  char *fills = path.length > script_length + 1 ? read_whole(path.bytes) : NULL;
  fortap_text_cut(&path, script_length);
  fortap_text_add(&path, ".report");
  if (!verifies && (report = fopen(path.bytes, "w"))) setvbuf(report, NULL, _IOLBF, 0);
  fortap_text_cut(&path, folder_length);
  fortap_text_add(&path, data_name);
  int data = open(path.bytes, O_RDONLY | O_CLOEXEC);
  if (data < 0 || !fortap_script_read(&inputs, &text, data)) refuse("script", stem);
  if (verifies && !fortap_script_read(&outputs, &text, data)) refuse("script", stem);
  if (fills && !fortap_fills_read(fills, &inputs)) refuse("script", stem);
  if (verifies) fortap_verify_begin(&outputs);
  free(path.bytes);
  free(job.identity.bytes);
  return symbol;
}

/* Returns if there is nothing to replay, or if the routine is inside the main program. */
void fortap_main(const char *mark) {
  (void)mark; /* it only lets `fortap replay` see that a program has this hook */
  const char *script = getenv("FORTAP_REPLAY");
  fortap_lock();
  fortap_replaying = script && *script;
  if (!fortap_replaying) fortap_expect_sites();
  fortap_unlock();
  if (!fortap_replaying) return;
  const char *symbol = read_script(script);
  if (!fortap_find_symbol(symbol)) refuse("absent", routine);
  fortap_each_plan(NULL); /* class(*) data may be of a type that only another plan names */
  plan = fortap_load_plan(symbol);
  const char *about = strchr(plan->site, '|') + 1;
  char *obstacle = fortap_site_value(about, ";obstacle="), *entry = fortap_site_value(about, ";entry=");
  if (*obstacle) refuse("obstacle", obstacle);
  if (uses_mpi) call_mpi("MPI_Init", NULL, NULL);
  if (number_in("FORTAP_JUMBLE_CLOCKS")) fortap_jumble_clocks();
  repeats = number_in("FORTAP_REPEAT");
  fortap_procedure start = *entry ? fortap_find_symbol(entry) : NULL;
  fortap_replay_remark("site", fortap_string_of(about));
  fortap_replay_remark("program", fortap_string_of(fortap_program_identity()));
  free(obstacle);
  free(entry);
  if (start) start();
}

bool fortap_replay_is(fortap_string name) { return fortap_replaying && fortap_string_is(name, routine); }

/* For saved locals. Those of a final procedure are captured only from the routine's start. */
fortap_plan_t *fortap_replay_plan(void) { return entering && may_finalise ? NULL : plan; }

static void finish_round(void) {
  for (const fortap_scope *scope = plan->scopes; scope; scope = scope->next)
    if (scope->visit) fortap_walk_scope(scope);
  fortap_walk_end();
}

/* An intent(out) argument was captured after its finalisation, which the call has now repeated. */
static void undo_finalisation(void) {
  fortap_restore_refill();
  do {
    fortap_walk_begin(FORTAP_RESTORE, plan->in_sight);
    finish_round();
  } while (fortap_restore_again());
  started_at = fortap_nanoseconds();
}

bool fortap_replay_captures(const char *name) {
  if (!entering || strcmp(name, routine)) return false;
  entering = false;
  if (runs == 1) fortap_replay_remark("entered", fortap_string_of(routine));
  if (may_finalise) undo_finalisation();
  return runs == 1;
}

bool fortap_replay_absent(fortap_string name) {
  const fortap_entry *entry = fortap_script_find(&inputs, name);
  return entry && strcmp(entry->type, "absent") == 0;
}

int64_t fortap_replay_elements(fortap_string name) {
  const fortap_entry *entry = fortap_script_find(&inputs, name);
  int64_t count = entry && entry->rank;
  for (int d = 0; count && d < entry->rank; d++) count *= entry->extent[d];
  return count;
}

static void note_time(const char *what) {
  int64_t elapsed = fortap_nanoseconds() - started_at;
  if (report) fprintf(report, "%s %lld\n", what, (long long)elapsed);
  else if (*what == 't') printf("%lld.%06lld ms\n", (long long)(elapsed / 1000000), (long long)(elapsed % 1000000));
}

/* The first run is captured, to be compared. Any further ones are timed. Never returns false. */
bool fortap_replay_next(void) {
  if (runs > 1) note_time("time");
  fortap_fills_stop();
  if (runs == 1) fortap_check_margins();
  if (runs++ > repeats) {
    int status = fortap_verifying() ? fortap_verify_end() : 0;
    if (report) fputs("done 0\n", report);
    if (fortap_mpi_size()) call_mpi("MPI_Finalize", NULL, NULL);
    exit(status);
  }
  fortap_restore_begin(&inputs, number_in("FORTAP_NOISE"));
  rounds = 0;
  started_at = fortap_nanoseconds();
  return true;
}

__attribute__((noinline)) static bool restore_more(void) {
  if (rounds++) finish_round();
  if (rounds == 1 || fortap_restore_again()) {
    fortap_walk_begin(FORTAP_RESTORE, plan->in_sight);
    return true;
  }
  note_time("restored");
  entering = true;
  if (runs == 1) fortap_fills_start();
  started_at = fortap_nanoseconds();
  return false;
}

/* True for as long as the caller must describe the arguments again. */
bool fortap_restoring(void) { return fortap_fill_stack(restore_more()); }

void fortap_ignore(const void *result) { (void)result; }
