/* Watches the writes of a backend's library. Serialbox ignores one that fails, and HDF5 then crashes
   the program at its exit. So the failure is noted here and kept from the library, and nothing
   that it does afterwards reaches the disk: its files stay as a kill would leave them. */
#include "run.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

_Thread_local bool fortap_in_library;
int fortap_library_error;

static ssize_t (*next_write)(int, const void *, size_t);
static ssize_t (*next_writev)(int, const struct iovec *, int);
static ssize_t (*next_pwrite)(int, const void *, size_t, long);
static ssize_t (*next_pwrite64)(int, const void *, size_t, int64_t);
static int (*next_unlink)(const char *);

static bool is_dropped(void) { return fortap_in_library && fortap_library_error; }

static ssize_t noted(ssize_t result, size_t length) {
  if (result >= 0 || !fortap_in_library || (errno != ENOSPC && errno != EDQUOT && errno != EFBIG && errno != EIO)) return result;
  fortap_library_error = errno;
  return (ssize_t)length;
}

static ssize_t on_write(int file, const void *bytes, size_t length) {
  return is_dropped() ? (ssize_t)length : noted(next_write(file, bytes, length), length);
}

static ssize_t on_writev(int file, const struct iovec *parts, int count) {
  size_t length = 0;
  for (int i = 0; fortap_in_library && i < count; i++) length += parts[i].iov_len;
  return is_dropped() ? (ssize_t)length : noted(next_writev(file, parts, count), length);
}

static ssize_t on_pwrite(int file, const void *bytes, size_t length, long offset) {
  return is_dropped() ? (ssize_t)length : noted(next_pwrite(file, bytes, length, offset), length);
}

static ssize_t on_pwrite64(int file, const void *bytes, size_t length, int64_t offset) {
  return is_dropped() ? (ssize_t)length : noted(next_pwrite64(file, bytes, length, offset), length);
}

/* NetCDF's journal must outlast a file that was not closed whole. */
static int on_unlink(const char *path) { return is_dropped() ? 0 : next_unlink(path); }

/* It must be undone, as this copy of the runtime may be in a library that gets closed. */
void fortap_watch_library(bool on) {
  fortap_procedure ours;
#define WATCH(name)                                                                  \
  if (on) fortap_redirect(#name, (fortap_procedure)on_##name, &next_##name, false); \
  else if (next_##name) fortap_redirect(#name, (fortap_procedure)next_##name, &ours, false)
  WATCH(write);
  WATCH(writev);
  WATCH(pwrite);
  WATCH(pwrite64);
  WATCH(unlink);
}
