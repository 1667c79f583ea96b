/* Who may read and write an array. The runtime knows no MPI, so ranks meet in the metadata file.

   Its byte 0 is locked while a process has its turn. A reader holds a shared lock on the bytes
   after that, a writer an exclusive one, and a rank with the local view on one byte of its own.
   So an array that is marked open, with no lock on it, was not closed cleanly. */
#include "outofcore.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef F_OFD_SETLK
#define F_OFD_SETLK F_SETLK
#define F_OFD_SETLKW F_SETLKW
#define F_OFD_GETLK F_GETLK
#endif

enum { PATIENCE = 3600 /* seconds that a rank waits for the others to close */ };

static bool set_lock(int file, int command, short type, off_t start, off_t length) {
  int result;
  while ((result = fcntl(file, command, &(struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length})) && errno == EINTR) continue;
  return !result;
}

/* F_UNLCK if no other process has the array open. */
static short others_lock(int file) {
  struct flock found = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 1};
  return fcntl(file, F_OFD_GETLK, &found) ? F_UNLCK : found.l_type;
}

bool ooc_take_turn(ooc_connection *c) {
  /* With no locks, the mark in the metadata still keeps a second writer out. */
  return set_lock(c->lock, F_OFD_SETLKW, c->is_read_only ? F_RDLCK : F_WRLCK, 0, 1) || !c->is_local || c->is_read_only ||
         ooc_fail("cannot lock %s.metadata: %s. VIEW='LOCAL' needs a file system with locks.", c->path, strerror(errno));
}

void ooc_end_turn(ooc_connection *c) { set_lock(c->lock, F_OFD_SETLK, F_UNLCK, 0, 1); }

static bool let_go(ooc_connection *c) {
  if (c->lock >= 0) close(c->lock);
  c->lock = -1;
  return false;
}

/* Opens the metadata and takes a turn. `size` is 0 if there is no array yet. */
static bool hold(ooc_connection *c, int flags, off_t *size) {
  char name[OOC_NAME];
  sprintf(name, "%s.metadata", c->path);
  for (struct stat held, named;; let_go(c)) {
    *size = 0;
    if ((c->lock = open(name, flags | (c->is_read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC, 0666)) < 0)
      return (errno == ENOENT && !flags) || ooc_fail("cannot open %s: %s", name, strerror(errno));
    if (!ooc_take_turn(c)) return let_go(c);
    if (fstat(c->lock, &held) || stat(name, &named) || held.st_ino != named.st_ino) continue; /* replaced meanwhile */
    return !(*size = held.st_size) || ooc_read_metadata(&c->stored, c->lock, c->path) || let_go(c);
  }
}

static bool lock_data(ooc_connection *c, int file) {
  bool is_one_of_many = c->is_local && !c->is_read_only;
  return set_lock(file, F_OFD_SETLK, c->is_read_only ? F_RDLCK : F_WRLCK, 1 + (is_one_of_many ? ooc_job()->rank : 0), is_one_of_many) ||
         (errno != EAGAIN && errno != EACCES) || ooc_fail("%s is open in another program", c->path);
}

/* In this process's turn. A change of length goes by a new file, so that none is ever torn. */
bool ooc_write_metadata(ooc_connection *c) {
  char name[OOC_NAME], draft[OOC_NAME];
  fortap_text text = {0};
  struct stat about = {0};
  ooc_spell_metadata(&text, &c->stored);
  sprintf(name, "%s.metadata", c->path);
  sprintf(draft, "%s.metadata" OOC_NEW, c->path);
  bool in_place = fstat(c->lock, &about) == 0 && (!about.st_size || (size_t)about.st_size == text.length);
  int file = in_place ? c->lock : open(draft, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, about.st_mode & 0777);
  int error = file < 0 ? errno : fortap_write_at(file, text.bytes, text.length, 0);
  free(text.bytes);
  if (!error && !c->stored.is_scratch && fdatasync(file)) error = errno;
  if (!error && !in_place) {
    set_lock(file, F_OFD_SETLK, F_WRLCK, 0, 1);
    lock_data(c, file);
    if (rename(draft, name)) error = errno;
    else let_go(c), c->lock = file;
  }
  if (error && !in_place && file >= 0) close(file), unlink(draft);
  if (!error && !c->stored.is_scratch && (!in_place || !about.st_size)) ooc_sync_directory(c->path);
  return !error || ooc_fail("cannot write %s: %s", name, strerror(error));
}

/* This job's ranks are writing it, each its own section. */
static bool is_ours(const ooc_metadata *stored) {
  const fortap_job *job = ooc_job();
  return stored->is_open && job->size > 1 && stored->job == fortap_job_hash(job) && (int64_t)strlen(stored->ranks) == job->size;
}

static bool can_join(const ooc_connection *c) { return c->is_local && !c->is_read_only && is_ours(&c->stored) && c->stored.ranks[ooc_job()->rank] == '-'; }

static void remove_all(ooc_connection *c, bool with_metadata) {
  char name[OOC_NAME];
  ooc_remove_files(c->path, "", &c->stored);
  ooc_remove_leftovers(c->path, true);
  sprintf(name, "%s.metadata", c->path);
  if (with_metadata) unlink(name);
}

/* A scratch array that a killed program left behind gives way. */
static bool is_in_the_way(ooc_connection *c) {
  bool is_abandoned = c->stored.is_scratch && c->stored.is_open && !is_ours(&c->stored) && others_lock(c->lock) == F_UNLCK;
  return !(c->is_scratch && is_abandoned) && !ooc_fail("%s exists already, and a new array never replaces an old one. Remove it, or open it as old.", c->path);
}

bool ooc_may_be_new(ooc_connection *c) {
  off_t size;
  struct stat about;
  bool may = hold(c, 0, &size) && (!size || can_join(c) || !is_in_the_way(c));
  if (may && !size && !c->is_local && lstat(c->path, &about) == 0) may = ooc_fail("%s exists already. Remove it, or choose another name.", c->path);
  let_go(c);
  return may;
}

static void mark_open(ooc_connection *c) {
  const fortap_job *job = ooc_job();
  size_t count = c->is_local ? (size_t)job->size : 0;
  c->stored.is_open = true;
  c->stored.job = c->is_local ? fortap_job_hash(job) : 0;
  memset(c->stored.ranks, '-', count);
  c->stored.ranks[count] = '\0';
  if (c->is_local) c->stored.ranks[job->rank] = 'o';
}

static bool create(ooc_connection *c, off_t size) {
  char name[OOC_NAME];
  if (size && is_in_the_way(c)) return false;
  if (size) remove_all(c, false), (void)!ftruncate(c->lock, 0);
  ooc_copy_metadata(&c->stored, &c->wanted);
  mark_open(c);
  if (ooc_may_create(c->path, &c->stored, NULL) && lock_data(c, c->lock) && ooc_write_metadata(c) && ooc_create_files(c->path, "", &c->stored)) return true;
  sprintf(name, "%s.metadata", c->path);
  unlink(name);
  return false;
}

static bool open_old(ooc_connection *c, off_t size) {
  if (!size) return ooc_fail("there is no array %s: %s.metadata is missing", c->path, c->path);
  short other = others_lock(c->lock);
  if (other == F_WRLCK) return ooc_fail("%s is being written by another program or rank. Ranks share an array with VIEW='LOCAL'.", c->path);
  if (other == F_RDLCK && !c->is_read_only) return ooc_fail("%s is being read by another program or rank, so it cannot be written", c->path);
  if ((c->was_unclean = c->stored.is_open) && !c->recovers)
    return ooc_fail("%s was not cleanly closed, so it may be partly written. To open it as it is, give RECOVER=.TRUE. or set FORTAP_RECOVER=1.", c->path);
  if (c->stored.has_working_copy && c->is_local) return ooc_fail("%s must first be recovered and closed with VIEW='GLOBAL'", c->path);
  if (!ooc_check_files(c->path, &c->stored) || !lock_data(c, c->lock)) return false;
  return c->is_read_only || (mark_open(c), ooc_write_metadata(c));
}

/* Gives this process its part in the array, which a new one is made for. */
bool ooc_enter(ooc_connection *c) {
  off_t size;
  for (int64_t waited = 0;; waited++, let_go(c), usleep(10000)) {
    if (!hold(c, c->is_new ? O_CREAT : 0, &size)) return false;
    if (!size || c->is_new || can_join(c)) break;
    /* Ranks are never quite in step: the others may still be at what came before. */
    bool awaits_readers = c->is_local && !c->is_read_only && ooc_job()->size > 1 && others_lock(c->lock) == F_RDLCK && waited < 2000;
    if (!is_ours(&c->stored) && !awaits_readers) break;
    if (waited == 100 * PATIENCE) return let_go(c), ooc_fail("the other ranks have not closed %s in %d seconds", c->path, PATIENCE);
    if (waited == 3000) fprintf(stderr, "fortap: waiting for the other ranks to open and close %s\n", c->path);
  }
  bool done;
  if (size && can_join(c)) {
    c->stored.ranks[ooc_job()->rank] = 'o';
    done = lock_data(c, c->lock) && ooc_write_metadata(c);
  } else {
    done = c->is_new ? create(c, size) : open_old(c, size);
  }
  if (done) ooc_end_turn(c);
  return done || let_go(c);
}

/* The last writer to close marks the array as closed. */
bool ooc_leave(ooc_connection *c, bool is_clean) {
  char name[OOC_NAME];
  bool done = true, had_working_copy = c->stored.has_working_copy, is_scratch = c->stored.is_scratch;
  if (c->lock >= 0 && !c->is_read_only && is_clean) {
    done = ooc_take_turn(c) && (!c->is_local || ooc_read_metadata(&c->stored, c->lock, c->path));
    if (done && c->is_local) c->stored.ranks[ooc_job()->rank] = 'c';
    c->stored.is_open = c->stored.ranks[strspn(c->stored.ranks, "c")];
    c->stored.has_working_copy = false;
    c->stored.is_scratch = is_scratch;
    done = done && ooc_write_metadata(c);
    sprintf(name, "%s" OOC_WORK, c->path);
    if (done && had_working_copy) unlink(name);
  }
  let_go(c);
  return done;
}

/* Of several ranks, the last to come here does it. */
void ooc_remove_unused(const char *path) {
  ooc_connection *c = ooc_must(calloc(1, sizeof *c));
  off_t size;
  c->path = (char *)path;
  if (hold(c, 0, &size) && size && others_lock(c->lock) == F_UNLCK && !(is_ours(&c->stored) && strchr(c->stored.ranks, '-'))) remove_all(c, true);
  let_go(c);
  free(c->stored.type.bytes);
  free(c);
}
