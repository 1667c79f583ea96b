/* Each instrumented library holds a copy of the runtime, and those that are opened with RTLD_LOCAL
   share no symbol. Making one global, or keeping it loaded, could change the program's results.
   So they find their run by the name of a mapping, which also stays when a library is closed. */
#include "run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LABEL = 128 };

static fortap_run spare; /* if there is no memory to share */

fortap_run *fortap_run_new(void) {
  pthread_mutexattr_t kind;
  fortap_run *run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (run == MAP_FAILED) run = &spare;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE); /* the program may exit in a savepoint */
  pthread_mutex_init(&run->lock, &kind);
  run->process = getpid();
  return run;
}

/* Its number changes with the layout of fortap_run. False if there is no store yet. */
static bool label_of(const char *store, char *label) {
  struct stat about;
  if (stat(store, &about)) return false;
  snprintf(label, LABEL, "fortap-run-1-%llx-%llx-", (unsigned long long)about.st_dev, (unsigned long long)about.st_ino);
  return true;
}

void fortap_run_publish(fortap_run *run, const char *store) {
#ifdef SYS_memfd_create
  char label[LABEL + 24];
  if (run == &spare || !label_of(store, label)) return;
  snprintf(label + strlen(label), 24, "%p", (void *)run);
  int file = (int)syscall(SYS_memfd_create, label, 1 /* MFD_CLOEXEC */);
  if (file < 0) return;
  (void)!mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, file, 0);
  close(file);
#endif
}

/* The run of this process, or else one that its parent is still writing, or else NULL. */
fortap_run *fortap_run_find(const char *store) {
  char label[LABEL], *line = NULL;
  size_t size;
  fortap_run *found = NULL;
  FILE *maps = label_of(store, label) ? fopen("/proc/self/maps", "re") : NULL;
  while (maps && getline(&line, &size, maps) > 0) {
    const char *named = strstr(line, label);
    fortap_run *run = named ? (fortap_run *)(uintptr_t)strtoull(named + strlen(label), NULL, 16) : NULL;
    if (run && *run->name && (run->process == getpid() || (run->writers && !found))) found = run;
  }
  if (maps) fclose(maps);
  free(line);
  return found;
}
