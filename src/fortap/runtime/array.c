/* Reading the bytes of an array with any strides, and telling whether that is safe. */
#include "fortap.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

/* Here, so that a memory profile alone links no capture, which would warn that it was idle. */
int64_t (*fortap_owner_bytes)(const void *address);

void fortap_stream_of(fortap_stream *stream, const fortap_array *array) {
  stream->address = array->address;
  stream->size = stream->run = array->element_size;
  stream->rank = 0;
  for (int d = 0; d < array->rank; d++) {
    stream->size *= (size_t)array->extent[d];
    if (array->extent[d] == 1) continue;
    int last = stream->rank - 1;
    if (stream->rank == 0 && array->stride[d] == (int64_t)stream->run) {
      stream->run *= (size_t)array->extent[d];
    } else if (last >= 0 && array->stride[d] == stream->stride[last] * stream->extent[last]) {
      stream->extent[last] *= array->extent[d];
    } else {
      stream->extent[stream->rank] = array->extent[d];
      stream->stride[stream->rank++] = array->stride[d];
    }
  }
}

#define INLINE static inline __attribute__((always_inline))

INLINE void move(bool fill, char *packed, const char *in_array, size_t length) {
  if (fill) memcpy((char *)in_array, packed, length);
  else memcpy(packed, in_array, length);
}

INLINE void move_runs(bool fill, char *to, const char *from, int64_t stride, size_t run, size_t count) {
  for (size_t i = 0; i < count; i++) {
    /* Processors do not look ahead past the end of a page. */
    __builtin_prefetch((const char *)((uintptr_t)from + (uintptr_t)(((int64_t)i + 128) * stride)));
    move(fill, to + i * run, from + (int64_t)i * stride, run);
  }
}

INLINE void move_stream(bool fill, const fortap_stream *stream, size_t from, size_t length, char *to) {
  if (stream->rank == 0) {
    move(fill, to, stream->address + from, length);
    return;
  }
  const size_t run = stream->run;
  size_t skip = from % run;
  int64_t index[FORTAP_MAX_RANK], offset = 0, rest = (int64_t)(from / run);
  for (int d = 0; d < stream->rank; rest /= stream->extent[d++]) {
    index[d] = rest % stream->extent[d];
    offset += index[d] * stream->stride[d];
  }
  while (length) {
    const char *source = stream->address + offset;
    size_t count = 1, copied = run - skip < length ? run - skip : length;
    if (copied < run) {
      move(fill, to, source + skip, copied);
      skip = 0;
    } else {
      count = (size_t)(stream->extent[0] - index[0]);
      if (count * run > length) count = length / run;
      copied = count * run;
      /* With a constant size the compiler turns memcpy into one move. */
      if (run == 8) move_runs(fill, to, source, stream->stride[0], 8, count);
      else if (run == 4) move_runs(fill, to, source, stream->stride[0], 4, count);
      else if (run == 24) move_runs(fill, to, source, stream->stride[0], 24, count);
      else if (run == 16) move_runs(fill, to, source, stream->stride[0], 16, count);
      else move_runs(fill, to, source, stream->stride[0], run, count);
    }
    to += copied;
    length -= copied;
    index[0] += (int64_t)count;
    offset += (int64_t)count * stream->stride[0];
    for (int d = 0; d + 1 < stream->rank && index[d] == stream->extent[d]; d++) {
      offset += stream->stride[d + 1] - index[d] * stream->stride[d];
      index[d] = 0;
      index[d + 1]++;
    }
  }
}

void fortap_stream_copy(const fortap_stream *stream, size_t from, size_t length, char *to) {
  move_stream(false, stream, from, length, to);
}

void fortap_stream_fill(const fortap_stream *stream, size_t from, size_t length, const char *bytes) {
  move_stream(true, stream, from, length, (char *)bytes);
}

enum { PAGE = 4096 }; /* no system has smaller ones */

/* The kernel answers EFAULT, not SIGSEGV, when asked to send an unreadable byte down a pipe. */
static bool probe_pages(uintptr_t first, uintptr_t last) {
  enum { BATCH = 256 };
  static int ends[2] = {-1, -1};
  static struct iovec probes[BATCH];
  char received[BATCH];
#ifdef MADV_POPULATE_READ
  /* Much quicker where the kernel has it, but only its yes is an answer. */
  uintptr_t page = first / PAGE * PAGE;
  if (madvise((void *)page, last + 1 - page, MADV_POPULATE_READ) == 0) return true;
#endif
  if (ends[0] < 0) {
    if (pipe(ends)) return false;
    for (int i = 0; i < 2; i++) fcntl(ends[i], F_SETFD, FD_CLOEXEC);
  }
  while (first <= last) {
    int count = 0;
    for (; count < BATCH && first <= last; first = (first / PAGE + 1) * PAGE)
      probes[count++] = (struct iovec){(void *)first, 1};
    ssize_t sent = writev(ends[1], probes, count);
    if (sent <= 0 || read(ends[0], received, (size_t)sent) != count) return false;
  }
  return true;
}

/* Small allocations come in runs. This holds for one savepoint. */
static struct {
  uintptr_t first, last;
} recent = {1, 0};

void fortap_forget_readable(void) { recent.last = 0; }

/* Probing costs a tenth of what writing does. A large range that passed once can only have
   been given back since, which leaves a hole in it or takes off its end. */
static bool pages_readable(uintptr_t first, uintptr_t last) {
  static fortap_table passed;
  if (recent.first <= first && last <= recent.last) return true;
  if (last - first < 64 * PAGE) {
    if (!probe_pages(first, last)) return false;
    recent.first = first / PAGE * PAGE;
    recent.last = last | (PAGE - 1);
    return true;
  }
  uint64_t key = fortap_key(first, last);
  uintptr_t page = first - first % (uintptr_t)sysconf(_SC_PAGESIZE);
  if (fortap_table_find(&passed, key))
    return msync((void *)page, last + 1 - page, MS_ASYNC) == 0 && probe_pages(first, first) &&
           probe_pages(last, last);
  if (!probe_pages(first, last)) return false;
  fortap_table_insert(&passed, key);
  return true;
}

static const int64_t limit = INT64_C(1) << 56; /* no address space is larger */

/* Whether a program can have made it. An empty array has no memory that could show it up, and yet
   readers multiply its other extents, list their indices and make a type of its strings' length. */
bool fortap_array_plausible(const fortap_array *array) {
  if (array->element_size >= (uint64_t)limit) return false;
  int64_t size = array->element_size ? (int64_t)array->element_size : 1, largest = size, upper;
  bool is_empty = !array->element_size;
  for (int d = 0; d < array->rank; d++) {
    int64_t extent = array->extent[d];
    if (extent < 0 || extent > limit / size || __builtin_add_overflow(array->lower[d], extent - 1, &upper)) return false;
    if (extent > largest) largest = extent;
    if (extent) size *= extent;
    else is_empty = true;
  }
  return !is_empty || largest <= INT32_MAX;
}

/* Any description may be garbage: real programs pass pointers that were never set, arrays
   that are not allocated, and less memory than the dummy declares. */
bool fortap_array_readable(const fortap_array *array) {
  if (!fortap_array_plausible(array)) return false;
  int64_t size = (int64_t)array->element_size, below = 0, above = size;
  for (int d = 0; d < array->rank; d++) size *= array->extent[d];
  if (size == 0) return true;
  for (int d = 0; d < array->rank; d++) {
    int64_t extent = array->extent[d], stride = array->stride[d];
    if (extent == 1) continue;
    if (stride > limit / extent || stride < -limit / extent) return false;
    if (stride < 0) below -= stride * (extent - 1);
    else above += stride * (extent - 1);
  }
  uintptr_t address = (uintptr_t)array->address;
  /* No true array overlaps itself, so it cannot be larger than the memory that it spans. */
  if (size > below + above || address < (uintptr_t)below || address > (uintptr_t)limit) return false;
  return pages_readable(address - (uintptr_t)below, address + (uintptr_t)above - 1);
}
