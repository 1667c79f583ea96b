/* Keeps the mapped arrays' resident memory within the budget. Whenever they have half of it, a
   thread drops their pages from the process. That loses nothing: the system keeps the pages while
   it has room, so those in use come back without touching the disk. */
#include "outofcore.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { SMALLEST = 32 << 20, FASTEST = 30 /* bytes that a program can map in a nanosecond */ };

static _Atomic int64_t set_aside;

static int64_t least(int64_t a, int64_t b) { return b > 0 && b < a ? b : a; }

static int64_t limit_of_groups(int64_t limit) {
  char line[PATH_MAX], path[2 * PATH_MAX];
  FILE *groups = fopen("/proc/self/cgroup", "re");
  while (groups && fgets(line, sizeof line, groups)) {
    bool is_unified = strncmp(line, "0::", 3) == 0;
    char *group = strchr(line, '/');
    if (!group || (!is_unified && !strstr(line, ":memory:"))) continue;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
      *end = '\0';
      snprintf(path, sizeof path, is_unified ? "/sys/fs/cgroup%s/memory.max" : "/sys/fs/cgroup/memory%s/memory.limit_in_bytes", group);
      limit = least(limit, fortap_number_in_file(path, ""));
    }
  }
  if (groups) fclose(groups);
  return limit;
}

/* What this process may have. */
int64_t ooc_memory(void) {
  static _Atomic int64_t known;
  if (known) return known;
  int64_t memory = limit_of_groups(least(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), 1024 * fortap_number_in_file("/proc/meminfo", "MemAvailable:")));
  static const char *const neighbours[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"};
  int64_t ranks = 0;
  for (size_t i = 0; i < sizeof neighbours / sizeof *neighbours && ranks < 1; i++) ranks = getenv(neighbours[i]) ? atoll(getenv(neighbours[i])) : 0;
  memory /= ranks > 1 ? ranks : 1;
  struct rlimit limit;
  if (getrlimit(RLIMIT_DATA, &limit) == 0 && limit.rlim_cur < (uint64_t)memory) memory = (int64_t)limit.rlim_cur;
  return known = memory > SMALLEST ? memory : SMALLEST;
}

static int64_t given_budget(const char *text) {
  static const char units[] = "KMGT";
  char *end;
  int64_t amount = strtoll(text, &end, 10), parts = 1;
  if (*end == '.')
    for (end++; '0' <= *end && *end <= '9' && parts < 1000 && amount < INT32_MAX; parts *= 10) amount = 10 * amount + *end++ - '0';
  end += strspn(end, " ");
  const char *unit = *end ? strchr(units, *end & ~32) : NULL;
  int shift = unit && *unit ? 10 * (int)(unit - units + 1) : 0;
  end += shift > 0;
  if ((!*end || !strcasecmp(end, "b") || !strcasecmp(end, "ib")) && amount > 0 && amount < INT64_MAX >> 1 >> shift) return (amount << shift) / parts;
  ooc_fail("cannot read FORTAP_MEMORY=%s. Give a size such as 512M or 1.5G.", text);
  ooc_stop(NULL);
}

int64_t ooc_budget(void) {
  static _Atomic int64_t budget;
  const char *given = budget ? NULL : getenv("FORTAP_MEMORY");
  if (!budget) budget = given && *given ? given_budget(given) : ooc_memory() / 2;
  return budget;
}

/* For a buffer, which leaves less to the mapped arrays. */
void ooc_set_aside(int64_t bytes) { set_aside += bytes; }

static int64_t mapped_bytes(void) {
  int64_t total = 0;
  for (const ooc_region *region = ooc_regions; region; region = region->next) total += region->file < 0 ? 0 : (int64_t)region->size;
  return total;
}

static int64_t resident_in_files(int statm) {
  char text[128] = "", *at = text;
  if (pread(statm, text, sizeof text - 1, 0) <= 0) return 0;
  for (int skipped = 0; skipped < 2; skipped++) strtoll(at, &at, 10);
  return strtoll(at, NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* What cannot stay in memory must be written anyway, and the program should not wait for that. */
void ooc_write_behind(int file, int64_t size) {
#ifdef SYNC_FILE_RANGE_WRITE
  if (size > ooc_memory()) sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
}

static void drop(const ooc_region *region) {
  madvise(region->address, region->size, MADV_DONTNEED);
  ooc_write_behind(region->file, (int64_t)region->size);
}

static void *watch(void *unused) {
  int statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  for (int64_t others = resident_in_files(statm); statm >= 0;) {
    int64_t room = (ooc_budget() - set_aside) / 2 - (resident_in_files(statm) - others);
    if (room <= 0) {
      int64_t before = resident_in_files(statm);
      bool is_dropped = false;
      ooc_lock_regions();
      if (mapped_bytes() > ooc_budget() - set_aside) {
        for (const ooc_region *region = ooc_regions; region; region = region->next)
          if (region->file >= 0) drop(region);
        is_dropped = true;
      }
      ooc_unlock_regions();
      int64_t after = resident_in_files(statm);
      /* What cannot be dropped is the code, and other people's maps. */
      if (is_dropped) others = after > before / 8 * 7 ? after : least(others, after);
      room = is_dropped ? 0 : ooc_budget() / 8;
    }
    int64_t pause = room / FASTEST;
    nanosleep(&(struct timespec){0, pause < 150000 ? 150000 : pause > 50000000 ? 50000000 : pause}, NULL);
  }
  return unused;
}

void ooc_keep_budget(void) {
  static bool is_watching;
  if (is_watching || mapped_bytes() <= ooc_budget()) return;
  pthread_t watcher;
  pthread_attr_t small;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before); /* the program's signals are not for it */
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 1 << 19);
  is_watching = pthread_create(&watcher, &small, watch, NULL) == 0 || pthread_create(&watcher, NULL, watch, NULL) == 0;
  pthread_attr_destroy(&small);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}
