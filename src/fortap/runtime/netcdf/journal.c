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

int64_t fortap_journal_file_size(void) { return lseek(netcdf, 0, SEEK_END); }

static size_t leading_zeros(fortap_string slab) {
  static const char zeros[1024];
  size_t count = 0;
  while (count + sizeof zeros <= slab.length && memcmp(slab.bytes + count, zeros, sizeof zeros) == 0) count += sizeof zeros;
  while (count < slab.length && !slab.bytes[count]) count++;
  return count;
}

/* The library does not tell, but it nearly always puts a slab at the new end of the file, in one piece.
   Zeros are no sign of it: the room that the library keeps for later reads as zeros too. */
int64_t fortap_journal_find(fortap_string slab, int64_t padded, int64_t size_before) {
  size_t first = leading_zeros(slab), rest = slab.length - first, compared = rest < COMPARED ? rest : COMPARED;
  if (!rest || slab.length <= SHORT_SLAB || size_before < 0) return IN_JOURNAL;
  int64_t at = fortap_journal_file_size() - padded;
  size_t last = slab.length - compared;
  if (at < size_before || !file_holds(at + (off_t)first, slab.bytes + first, compared)) return IN_JOURNAL;
  return last == first || file_holds(at + (off_t)last, slab.bytes + last, compared) ? at : IN_JOURNAL;
}

int fortap_journal_slab(int64_t slot, const char *name, fortap_string slab, int64_t at) {
  if (at == IN_JOURNAL && leading_zeros(slab) == slab.length) at = ALL_ZEROS;
  fortap_text_number(&waiting, "", slot);
  fortap_text_number(&waiting, " ", at);
  fortap_text_number(&waiting, " ", (int64_t)slab.length);
  fortap_text_add(&waiting, " ");
  fortap_text_add(&waiting, name);
  fortap_text_add(&waiting, "\n");
  if (at == IN_JOURNAL) fortap_text_bytes(&waiting, slab.bytes, slab.length);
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
