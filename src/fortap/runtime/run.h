/* How a process comes to have one run, whenever it fails and whatever libraries it loads. */
#ifndef FORTAP_RUN_H
#define FORTAP_RUN_H

#include "fortap.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

/* run.c: what the copies of the runtime in one process know together about their run in one store.
   It holds no pointer, as it outlives the library that made it. A forked child sees it too. */
typedef struct {
  pthread_mutex_t lock;
  pid_t process;
  int writers;    /* the copies that have its files open */
  int64_t copies; /* that ever had */
  int64_t savepoints;
  uint64_t index_size, committed; /* of the two files, less the last line */
  uint32_t index_crc;
  atomic_bool child_called;
  bool exports;
  char name[96]; /* run-N/rank-R */
  char failure[256];
} fortap_run;

fortap_run *fortap_run_new(void);
void fortap_run_publish(fortap_run *run, const char *store);
fortap_run *fortap_run_find(const char *store);

/* job.c */
void fortap_job_reserve(const fortap_job *job, const char *store, fortap_text *reserved);

/* files.c */
int fortap_files_join(fortap_files *files, const char *store, const char *name);

/* store.c */
void fortap_store_expect(const fortap_store_settings *settings);
void fortap_store_close(void);

/* export.c */
void fortap_export_unlink(const char *store, const fortap_store_settings *settings, int64_t rank);

/* watched.c */
extern _Thread_local bool fortap_in_library;
extern int fortap_library_error; /* an errno value */
void fortap_watch_library(bool on);

/* startup.c */
bool fortap_startup_takes(fortap_string command);

/* loaded.c */
bool fortap_each_own_symbol(const void *address, const char *prefix, void (*use)(const char *name, bool in_program));

#endif
