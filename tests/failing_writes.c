/* For LD_PRELOAD: spoils the writes to the files of a run, numbered from 1. FAULT is `KIND NUMBER`.
     short  every write takes only a part of its bytes, and every third is interrupted
     once   that write takes half of its bytes, and the next meets a full disk
     full   likewise, but the disk stays full
   The disk is /dev/full, so the error is the kernel's own. Each fault is noted on standard error. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static ssize_t spoiled(long call, int file, const void *bytes, size_t length, off64_t offset) {
  static long count;
  char link[32], path[4096] = "", kind[8];
  long chosen = 0;
  sscanf(getenv("FAULT"), "%7s %ld", kind, &chosen);
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/run-")) return syscall(call, file, bytes, length, offset);
  count++;
  if (*kind == 's' && count % 3 == 0) return errno = EINTR, -1;
  if (*kind == 's' || count == chosen) length = (length + 1) / 2;
  if (*kind != 's' && (count == chosen + 1 || (*kind == 'f' && count > chosen))) {
    fprintf(stderr, "fault in %s\n", strrchr(path, '.'));
    file = open("/dev/full", O_WRONLY);
  }
  return syscall(call, file, bytes, length, offset);
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t at) { return spoiled(SYS_pwrite64, file, bytes, length, at); }

ssize_t pwrite(int file, const void *bytes, size_t length, off_t at) { return pwrite64(file, bytes, length, at); }

ssize_t write(int file, const void *bytes, size_t length) { return spoiled(SYS_write, file, bytes, length, 0); }

ssize_t writev(int file, const struct iovec *parts, int count) {
  while (count > 1 && !parts->iov_len) parts++, count--;
  return write(file, parts->iov_base, parts->iov_len);
}
