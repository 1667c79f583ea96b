/* The state outside any variable that decides how a call runs: floating-point modes, OpenMP's
   settings, and whether MPI has started. The first savepoint lists them in one entry, unless all
   are as usual. The second has a field NAME@exit for each that the call changed. */
#include "fortap.h"

#include <dlfcn.h>
#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDING, UNDERFLOW_MODE, TRAPS, X87, THREADS, LEVELS, DYNAMIC, SCHEDULE, CHUNK, TEAM, MPI, RANKS };
enum { NONE = -1 }; /* the program has no such mode */
static const char *const names[FORTAP_MODES] = {"rounding", "flush_to_zero", "traps", "x87_control", "omp_threads", "omp_levels",
                                                "omp_dynamic", "omp_schedule", "omp_chunk", "omp_team", "mpi", "mpi_ranks"};

/* Rounding is 0 to nearest, 1 down, 2 up and 3 toward zero. Flushing is 1 for results, plus 2 for operands. */
#if defined(__x86_64__)
enum { USUAL_X87 = 0x37f };

static void get_arithmetic(int64_t *mode) {
  uint32_t sse = __builtin_ia32_stmxcsr();
  uint16_t x87;
  __asm__ volatile("fnstcw %0" : "=m"(x87));
  mode[ROUNDING] = sse >> 13 & 3;
  mode[UNDERFLOW_MODE] = (sse >> 15 & 1) | (sse >> 5 & 2);
  mode[TRAPS] = ~sse >> 7 & 63;
  mode[X87] = x87 == USUAL_X87 ? 0 : x87;
}

static void set_arithmetic(const int64_t *mode) {
  uint16_t x87 = mode[X87] > 0 ? (uint16_t)mode[X87] : USUAL_X87;
  int64_t flush = (mode[UNDERFLOW_MODE] & 1) << 15 | (mode[UNDERFLOW_MODE] & 2) << 5;
  __builtin_ia32_ldmxcsr((uint32_t)((mode[ROUNDING] & 3) << 13 | flush | (~mode[TRAPS] & 63) << 7));
  __asm__ volatile("fnclex; fldcw %0" : : "m"(x87));
}
#else
static const int roundings[] = {FE_TONEAREST, FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO};

static void get_arithmetic(int64_t *mode) {
  mode[ROUNDING] = mode[UNDERFLOW_MODE] = mode[TRAPS] = mode[X87] = 0;
  while (mode[ROUNDING] < 3 && roundings[mode[ROUNDING]] != fegetround()) mode[ROUNDING]++;
#ifdef __aarch64__
  uint64_t control;
  __asm__ volatile("mrs %0, fpcr" : "=r"(control));
  mode[UNDERFLOW_MODE] = control >> 24 & 1 ? 3 : 0;
#endif
}

static void set_arithmetic(const int64_t *mode) {
  fesetround(roundings[mode[ROUNDING] & 3]);
#ifdef __aarch64__
  uint64_t control;
  __asm__ volatile("mrs %0, fpcr" : "=r"(control));
  control = (control & ~(UINT64_C(1) << 24)) | (uint64_t)(mode[UNDERFLOW_MODE] > 0) << 24;
  __asm__ volatile("msr fpcr, %0" : : "r"(control));
#endif
}
#endif

/* The runtime is linked with neither OpenMP nor MPI, and uses them only if the program has them. */
__attribute__((weak)) int omp_get_max_threads(void), omp_get_max_active_levels(void), omp_get_active_level(void), omp_get_dynamic(void);
__attribute__((weak)) int omp_get_level(void), omp_get_team_size(int);
__attribute__((weak)) void omp_set_num_threads(int), omp_set_max_active_levels(int), omp_set_dynamic(int);
__attribute__((weak)) void omp_get_schedule(unsigned *, int *), omp_set_schedule(unsigned, int);

static bool has_openmp(void) { return omp_get_max_threads && omp_get_active_level && omp_get_schedule; }

static void get_openmp(int64_t *mode) {
  unsigned kind;
  int chunk, levels = omp_get_max_active_levels() - omp_get_active_level();
  omp_get_schedule(&kind, &chunk);
  mode[THREADS] = omp_get_max_threads();
  mode[LEVELS] = levels > 0 ? levels : 0; /* those that are left, as a replay starts outside any team */
  mode[DYNAMIC] = omp_get_dynamic();
  mode[SCHEDULE] = kind;
  mode[CHUNK] = chunk;
  mode[TEAM] = 1;
  for (int level = omp_get_level(); level > 0; level--) mode[TEAM] *= omp_get_team_size(level);
}

static void set_openmp(const int64_t *mode) {
  bool is_timed_with_others = getenv("FORTAP_REPEAT") && getenv("OMP_NUM_THREADS");
  if (!is_timed_with_others) omp_set_num_threads((int)mode[THREADS]);
  omp_set_max_active_levels((int)mode[LEVELS]);
  omp_set_dynamic((int)mode[DYNAMIC]);
  omp_set_schedule((unsigned)mode[SCHEDULE], (int)mode[CHUNK]);
}

typedef int (*mpi_function)(void *, void *);

static mpi_function from_mpi(const char *name) {
  mpi_function function;
  *(void **)&function = dlsym(RTLD_DEFAULT, name);
  return function;
}

/* 0 before MPI_Init, 1 after it, and 2 after MPI_Finalize. */
static void get_mpi(int64_t *mode) {
  static mpi_function has_started, has_ended;
  static fortap_job job;
  int started = 0, ended = 0;
  if (!job.size) {
    has_started = from_mpi("MPI_Initialized");
    has_ended = from_mpi("MPI_Finalized");
    fortap_job_from_environment(&job);
    job.size = job.size > 0 ? job.size : 1;
  }
  if (!has_started || !has_ended) return;
  has_started(&started, NULL);
  has_ended(&ended, NULL);
  mode[MPI] = ended ? 2 : started != 0;
  mode[RANKS] = job.size;
}

static void get_modes(int64_t *mode) {
  for (int i = 0; i < FORTAP_MODES; i++) mode[i] = NONE;
  get_arithmetic(mode);
  if (has_openmp()) get_openmp(mode);
  get_mpi(mode);
}

static int64_t at_start[THREADS]; /* the compiler's flags may have set them */

void fortap_note_first_modes(void) { get_arithmetic(at_start); }

void fortap_record_entry_modes(fortap_frame *frame) {
  static fortap_text text;
  bool is_usual = true;
  get_modes(frame->modes);
  for (int i = 0; i < FORTAP_MODES; i++) is_usual &= i < THREADS ? !frame->modes[i] && !at_start[i] : frame->modes[i] == NONE;
  if (is_usual || fortap_replaying) return;
  fortap_text_cut(&text, 0);
  for (int i = 0; i < FORTAP_MODES; i++) {
    if (frame->modes[i] == NONE) continue;
    fortap_text_add(&text, ";");
    fortap_text_add(&text, names[i]);
    fortap_text_number(&text, "=", frame->modes[i]);
  }
  if (text.failed) fortap_store_fail("out of memory");
  else fortap_record_note("modes@entry", text.bytes);
}

void fortap_record_exit_modes(fortap_frame *frame) {
  static int64_t now[FORTAP_MODES];
  char name[40];
  get_modes(now);
  for (int i = 0; i < FORTAP_MODES; i++) {
    if (now[i] == frame->modes[i] || (i < THREADS && fortap_plan_says(frame->plan, ";keeps_modes="))) continue;
    snprintf(name, sizeof name, "%s@exit", names[i]);
    fortap_record_integer(name, &now[i]);
  }
}

void fortap_restore_modes(const fortap_script *inputs, const fortap_plan_t *plan) {
  static int64_t first[FORTAP_MODES], mode[FORTAP_MODES];
  static bool has_first; /* an earlier run of the call may have changed them */
  const fortap_entry *entry = fortap_script_find(inputs, fortap_string_of("modes@entry"));
  if (!has_first) get_modes(first);
  has_first = true;
  for (int i = 0; i < FORTAP_MODES; i++) {
    char key[40];
    int length = snprintf(key, sizeof key, ";%s=", names[i]);
    const char *given = entry ? strstr(entry->type, key) : NULL;
    mode[i] = given ? strtoll(given + length, NULL, 10) : first[i];
  }
  int64_t now[FORTAP_MODES];
  get_modes(now);
  if (fortap_plan_says(plan, ";asks_mpi=") && now[MPI] != NONE) {
    if (now[MPI] < 1 && mode[MPI] >= 1) from_mpi("MPI_Init")(NULL, NULL);
    if (now[MPI] < 2 && mode[MPI] == 2) from_mpi("MPI_Finalize")(NULL, NULL);
  }
  if (has_openmp()) set_openmp(mode);
  set_arithmetic(mode);
}
