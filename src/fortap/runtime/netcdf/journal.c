/* HDF5 rewrites its tables in place, so a kill can make a whole file unreadable. It never moves
   the data, though, and the journal leads to that without the tables. See docs/format.md. */
#include "netcdf_sink.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { SHORT_SLAB = 1 << 10, COMPARED = 16 << 10, MOST_WAITING = 1 << 20 };

static int netcdf = -1, journal = -1;
static fortap_text path, waiting;
static uint64_t journal_size;

int fortap_journal_open(const char *netcdf_path) {
  fortap_text_add(&path, netcdf_path);
  fortap_text_add(&path, ".journal");
  if (path.failed) return ENOMEM;
  if ((netcdf = open(netcdf_path, O_RDONLY | O_CLOEXEC)) < 0) return errno;
  return (journal = open(path.bytes, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0 ? errno : 0;
}

static int write_waiting(void) {
  int error = waiting.failed ? ENOMEM : fortap_write_at(journal, waiting.bytes, waiting.length, journal_size);
  if (!error) journal_size += waiting.length;
  waiting.length = 0;
  return error;
}

static bool file_holds(off_t at, const char *bytes, size_t length) {
  static char found[COMPARED];
  return pread(netcdf, found, length, at) == (ssize_t)length && memcmp(found, bytes, length) == 0;
}

/* The library does not tell where it puts a slab, but that is nearly always the new end of the file.
   One that is written in one piece, and begins and ends there, is there. -1: somewhere else. */
static int64_t place_of(fortap_string slab, uint64_t padded) {
  static off_t earlier_end;
  if (slab.length <= SHORT_SLAB) return -1;
  off_t end = lseek(netcdf, 0, SEEK_END), at = end - (off_t)padded;
  bool has_grown = at >= earlier_end;
  size_t compared = slab.length < COMPARED ? slab.length : COMPARED, last = slab.length - compared;
  earlier_end = end;
  if (!has_grown || !file_holds(at, slab.bytes, compared)) return -1;
  return !last || file_holds(at + (off_t)last, slab.bytes + last, compared) ? at : -1;
}

int fortap_journal_slab(int64_t slot, const char *name, fortap_string slab, uint64_t padded) {
  int64_t at = place_of(slab, padded);
  fortap_text_number(&waiting, "", slot);
  fortap_text_number(&waiting, " ", at);
  fortap_text_number(&waiting, " ", (int64_t)slab.length);
  fortap_text_add(&waiting, " ");
  fortap_text_add(&waiting, name);
  fortap_text_add(&waiting, "\n");
  if (at < 0) fortap_text_bytes(&waiting, slab.bytes, slab.length);
  return waiting.length < MOST_WAITING ? 0 : write_waiting();
}

int fortap_journal_line(fortap_string line) {
  fortap_text_bytes(&waiting, line.bytes, line.length);
  return write_waiting();
}

void fortap_journal_close(bool file_is_whole) {
  close(netcdf);
  close(journal);
  if (file_is_whole) unlink(path.bytes);
}
