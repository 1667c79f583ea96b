/* The profile is a mapped file that the program counts in, so it is current whenever the program
   dies. Its records never move. Callers hold the lock. */
#include "memory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CHUNK = 1 << 16, FIRST_STEP = 1000, RESIDENT_STEP = 20000 /* microseconds */ };

static profile_header before_opening;
profile_header *fortap_profile = &before_opening;

static struct chunk {
  struct chunk *next;
  char *bytes;
  off_t offset;
} *chunks; /* those in the file, newest first */
static char *room, *end_of_room;
static int file = -1;
static bool is_full;
static fortap_text path;
static int64_t started;

void *fortap_memory_must(void *allocated) {
  if (allocated) return allocated;
  fputs("fortap: error: out of memory. `fortap report` shows the profile up to here.\n", stderr);
  exit(1);
}

static void give_up(int error) {
  fprintf(stderr, "fortap: warning: cannot write the memory profile to %s: %s. The program goes on; the profile is %s.\n",
          path.bytes, strerror(error), chunks ? "incomplete" : "missing");
  fortap_profile->lost = is_full = true;
}

/* Writing the zeros reserves the space: a full disk must not become SIGBUS. */
static void add_chunk(void) {
  static char zeros[CHUNK];
  off_t offset = chunks ? chunks->offset + CHUNK : 0;
  room = MAP_FAILED;
  if (file >= 0 && !is_full) {
    int error = fortap_write_at(file, zeros, CHUNK, (uint64_t)offset);
    if (!error && (room = mmap(NULL, CHUNK, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset)) == MAP_FAILED) error = errno;
    if (error) (void)!ftruncate(file, offset);
    if (error) give_up(error);
  }
  if (room == MAP_FAILED) {
    room = memset(fortap_memory_must(aligned_alloc(64, CHUNK)), 0, CHUNK);
  } else {
    struct chunk *new = fortap_memory_must(malloc(sizeof *new));
    *new = (struct chunk){chunks, room, offset};
    chunks = new;
  }
  end_of_room = room + CHUNK;
}

/* Whole cache lines, as each may belong to another thread. */
void *fortap_profile_record(uint32_t kind, size_t size) {
  size = (size + 63) / 64 * 64;
  if (size > (size_t)(end_of_room - room)) add_chunk();
  profile_record *record = (profile_record *)room;
  room += size;
  *record = (profile_record){(uint32_t)size, kind};
  return record;
}

void fortap_profile_names(uint32_t kind, int64_t number, const char *const *texts, int count) {
  enum { LONGEST = 8000 };
  size_t size = sizeof(profile_record) + sizeof number;
  for (int i = 0; i < count; i++) size += strnlen(texts[i], LONGEST) + 1;
  char *record = fortap_profile_record(kind, size), *to = record + sizeof(profile_record) + sizeof number;
  for (int i = 0; i < count; i++) to = (char *)memcpy(to, texts[i], strnlen(texts[i], LONGEST)) + strnlen(texts[i], LONGEST) + 1;
  __atomic_store_n((int64_t *)(record + sizeof(profile_record)), number, __ATOMIC_RELEASE); /* 0: unfinished */
}

/* From here on, counting changes a private copy. */
static void detach(void) {
  for (const struct chunk *chunk = chunks; chunk; chunk = chunk->next)
    mmap(chunk->bytes, CHUNK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file, chunk->offset);
  is_full = true;
}

static void in_child(void) {
  if (file >= 0) detach();
  file = -1;
  fortap_memory_unlock();
}

static int64_t microseconds(void) { return fortap_nanoseconds() / 1000; }

static void note_resident(void) {
  int64_t kibibytes = fortap_number_in_file("/proc/self/status", "VmHWM:"); /* getrusage counts the parent too */
  if (kibibytes) fortap_profile->resident = kibibytes * 1024;
}

void fortap_profile_open(const char *store) {
  const char *given = getenv("FORTAP_STORE");
  fortap_job job;
  fortap_job_from_environment(&job);
  fortap_text_add(&path, given && *given ? given : store);
  fortap_text_add(&path, "/memory");
  fortap_text stem = {0};
  file = fortap_job_claim(&job, fortap_memory_must(path.bytes), ".profile", &stem);
  if (file < 0) give_up(-file);
  free(stem.bytes);
  free(job.identity.bytes);
  add_chunk();
  profile_header *header = (profile_header *)room;
  room += (sizeof *header + 63) / 64 * 64;
  *header = (profile_header){.version = 1, .rank = job.rank < 0 ? 0 : job.rank, .step = FIRST_STEP};
  memset(header->timeline, -1, sizeof header->timeline);
  memcpy(header->magic, "fortapMP", sizeof header->magic);
  fortap_profile = header;
  started = microseconds();
  pthread_atfork(fortap_memory_lock, fortap_memory_unlock, in_child);
}

/* A run of any length fits, because the steps double. Returns the time. */
int64_t fortap_profile_tick(int64_t total) {
  profile_header *header = fortap_profile;
  int64_t now = microseconds() - started;
  for (; now >= header->step * TIMELINE; header->step *= 2) {
    for (int i = 0; i < TIMELINE / 2; i++) {
      int64_t high = header->timeline[2 * i].high, last = header->timeline[2 * i].last;
      header->timeline[i] = header->timeline[2 * i + 1];
      if (high > header->timeline[i].high) header->timeline[i].high = high;
      if (header->timeline[i].last < 0) header->timeline[i].last = last;
    }
    memset(header->timeline + TIMELINE / 2, -1, sizeof header->timeline / 2);
  }
  int64_t at = now / header->step;
  static int64_t noted = -RESIDENT_STEP;
  if (now - noted >= RESIDENT_STEP) noted = now, note_resident();
  if (total > header->timeline[at].high) header->timeline[at].high = total;
  header->timeline[at].last = total;
  return header->time = now;
}

void fortap_profile_close(void) {
  static char bytes[CHUNK];
  if (file < 0 || !chunks) return;
  note_resident();
  detach();
  fortap_crc32c_start();
  uint32_t crc = 0;
  for (off_t at = 0; at <= chunks->offset && pread(file, bytes, CHUNK, at) == CHUNK; at += CHUNK)
    crc = fortap_crc32c(crc, bytes, CHUNK);
  int error = fortap_write_at(file, (const char *)(int64_t[]){1, crc}, 16, offsetof(profile_header, ended));
  if (close(file) && !error) error = errno;
  if (error) give_up(error);
  if (!error && fortap_profile->rank == 0)
    fprintf(stderr, "fortap: wrote a memory profile; see `fortap report %.*s`\n", (int)(path.length - strlen("/memory")), path.bytes);
  file = -1;
}
