/* Finds the process's rank and its run's directory, without MPI and without communication. */
#include "run.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* MPI's own launchers come first: inside a Slurm job they inherit a meaningless SLURM_PROCID. */
static const struct {
  const char *rank, *size, *identity[3];
} launchers[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}},
    {"PMI_RANK", "PMI_SIZE", {"PMI_JOBID", "SLURM_JOB_ID", "PALS_APID"}},
    {"PMIX_RANK", "SLURM_STEP_NUM_TASKS", {"PMIX_NAMESPACE"}},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

static int64_t number_in(const char *text) {
  if (!text || !*text || strlen(text) > 18 || text[strspn(text, "0123456789")]) return -1;
  return strtoll(text, NULL, 10);
}

/* MPICH's launcher puts no job id in the environment, but the proxy at the other end of
   PMI_FD was given the launcher's address, which is the same on every node. */
static void add_hydra_address(fortap_text *identity) {
#ifdef __linux__
  struct ucred proxy;
  socklen_t size = sizeof proxy;
  char path[64], command[4096] = "";
  if (getsockopt((int)number_in(getenv("PMI_FD")), SOL_SOCKET, SO_PEERCRED, &proxy, &size)) return;
  snprintf(path, sizeof path, "/proc/%ld/cmdline", (long)proxy.pid);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  ssize_t length = read(file, command, sizeof command - 2);
  close(file);
  for (const char *word = command; word < command + length; word += strlen(word) + 1)
    if (strcmp(word, "--control-port") == 0) fortap_text_add(identity, word + strlen(word) + 1);
#else
  (void)identity;
#endif
}

void fortap_job_from_environment(fortap_job *job) {
  const char *named = getenv("FORTAP_JOB");
  *job = (fortap_job){-1, -1, {0}};
  fortap_text_add(&job->identity, named ? named : "");
  for (size_t i = 0; i < sizeof launchers / sizeof *launchers && job->rank < 0; i++) {
    if ((job->rank = number_in(getenv(launchers[i].rank))) < 0) continue;
    job->size = number_in(getenv(launchers[i].size));
    if (named) break;
    for (int k = 0; k < 3 && launchers[i].identity[k]; k++) {
      const char *value = getenv(launchers[i].identity[k]);
      fortap_text_add(&job->identity, value ? value : "");
      fortap_text_add(&job->identity, " ");
    }
    add_hydra_address(&job->identity);
  }
}

enum { PATH = 4096, NAME = 96 };

static int make_directories(const char *directory) {
  char path[PATH];
  if (snprintf(path, sizeof path, "%s/", directory) >= PATH) return ENAMETOOLONG;
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    if (access(path, F_OK) && mkdir(path, 0777) && errno != EEXIST) return errno;
  }
  return 0;
}

static bool is_empty(const char *path) {
  int entries = 0;
  DIR *directory = opendir(path);
  if (!directory) return false;
  while (entries < 3 && readdir(directory)) entries++;
  closedir(directory);
  return entries < 3;
}

/* Less an empty one at the end, which is only reserved: the next to start a run takes its place. */
long long fortap_job_last_run(const char *store) {
  char path[PATH + NAME];
  long long last = 0;
  DIR *directory = opendir(store);
  for (struct dirent *entry; directory && (entry = readdir(directory));)
    if (strncmp(entry->d_name, "run-", 4) == 0 && number_in(entry->d_name + 4) > last)
      last = number_in(entry->d_name + 4);
  if (directory) closedir(directory);
  snprintf(path, sizeof path, "%.4000s/run-%lld", store, last);
  return last - (last && is_empty(path));
}

/* Parts of the identity are secrets. */
uint64_t fortap_job_hash(const fortap_job *job) {
  fortap_string identity = {job->identity.bytes, job->identity.length};
  return fortap_key(fortap_string_key(identity), (uint64_t)job->size);
}

/* The job's identity is in the name of an empty file. */
static void job_file(char *name, const char *run, const fortap_job *job) {
  snprintf(name, 2 * NAME, "%s/job-%016llx", run, (unsigned long long)fortap_job_hash(job));
}

bool fortap_job_has_run(const fortap_job *job, const char *store, long long number) {
  char run[NAME], name[2 * NAME], path[PATH + sizeof name];
  snprintf(run, sizeof run, "run-%lld", number);
  job_file(name, run, job);
  snprintf(path, sizeof path, "%.4000s/%s", store, name);
  return job->rank >= 0 && access(path, F_OK) == 0;
}

/* The newest, up to `last`; 0 if there is none. */
static long long run_of_job(const fortap_job *job, const char *store, long long last) {
  while (job->rank >= 0 && last > 0 && !fortap_job_has_run(job, store, last)) last--;
  return job->rank >= 0 ? last : 0;
}

/* For a process that cannot make its files yet: an empty run, which readers do not pass over for an
   older one. Adds its path to `reserved`. A job that has begun to write needs none. */
void fortap_job_reserve(const fortap_job *job, const char *store, fortap_text *reserved) {
  char path[PATH + NAME];
  if (make_directories(store)) return;
  long long last = fortap_job_last_run(store), begun = run_of_job(job, store, last);
  snprintf(path, sizeof path, "%s/run-%lld/rank-%lld.index", store, begun, (long long)job->rank);
  if (begun && access(path, F_OK)) return;
  snprintf(path, sizeof path, "%s/run-%lld", store, last + 1);
  if (mkdir(path, 0777) == 0 || errno == EEXIST) fortap_text_add(reserved, path);
}

static int create(int store, const char *name) {
  return openat(store, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

/* Others must never see a run without its first file, so it is made aside and renamed. That file is
   the job's, or in a serial run the process's own. */
static int publish_run(int store, const char *run, const fortap_job *job, const char *suffix) {
  char draft[NAME], name[2 * NAME];
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  snprintf(draft, sizeof draft, ".new-%lld-%ld-%ld", (long long)job->rank, (long)getpid(), now.tv_nsec);
  if (mkdirat(store, draft, 0777)) return errno;
  if (job->rank >= 0) job_file(name, draft, job);
  else snprintf(name, sizeof name, "%s/rank-0%.20s", draft, suffix);
  int file = create(store, name);
  if (file >= 0 && close(file) == 0 && renameat(store, draft, store, run) == 0) return 0;
  int error = errno;
  unlinkat(store, name, 0);
  unlinkat(store, draft, AT_REMOVEDIR);
  return error == ENOTEMPTY || error == ENOTDIR ? EEXIST : error;
}

static int claim_in(int store, long long last, long long begun, const fortap_job *job, const char *suffix, char *stem) {
  char run[NAME], name[2 * NAME];
  bool parallel = job->rank >= 0;
  for (long long number = begun ? begun : ++last;; number = ++last, begun = 0) {
    snprintf(run, sizeof run, "run-%lld", number);
    int error = begun ? 0 : publish_run(store, run, job, suffix);
    if (error && error != EEXIST) return -error;
    job_file(name, run, job);
    if (error && (!parallel || faccessat(store, name, F_OK, 0))) continue;
    snprintf(stem, 2 * NAME, "%s/rank-%lld", run, parallel ? (long long)job->rank : 0);
    snprintf(name, sizeof name, "%.150s%.20s", stem, suffix);
    int index = parallel ? create(store, name) : openat(store, name, O_RDWR | O_CLOEXEC);
    if (index >= 0 || errno != EEXIST) return index >= 0 ? index : -errno;
  }
}

/* Creates this process's file in the newest run of its job, or else in a new run.
   Returns the open file or minus an errno value, and adds "run-N/rank-R" to `stem`. */
int fortap_job_claim(const fortap_job *job, const char *store, const char *suffix, fortap_text *stem) {
  char name[2 * NAME];
  int error = make_directories(store);
  if (error) return -error;
  int directory = open(store, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return -errno;
  long long last = fortap_job_last_run(store);
  int index = claim_in(directory, last, run_of_job(job, store, last), job, suffix, name);
  close(directory);
  if (index >= 0) fortap_text_add(stem, name);
  return index;
}

/* The number after `key` in a small file; 0 if there is none. */
int64_t fortap_number_in_file(const char *path, const char *key) {
  char text[4096] = "";
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  const char *found = read(file, text, sizeof text - 1) > 0 ? strstr(text, key) : NULL;
  close(file);
  return found ? strtoll(found + strlen(key), NULL, 10) : 0;
}
