/* The data file: aligned column-major bytes, each distinct content once.
   All data passes through one buffer, which is what gets checksummed and written, so a
   record is whole even while another thread changes the array. A large record is followed by
   the value that its CRC had after each block, so that a reader can check a slice by itself. */
#include "fortap.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
  BUFFER = 2 << 20,   /* aligned writes of this size give huge pages, which map quickly */
  PIECE = 8 * 4080,   /* checksummed while it is in the first-level cache */
  BLOCK = 64 << 10,   /* as in docs/format.md */
  ALIGNMENT = 16,
  SHARED_FROM = 256, /* a smaller duplicate is cheaper to write than to look up */
  LARGE = 1 << 20,
  WINDOW = 8 << 20, /* of the file, mapped at one time */
  STAGED = 256 << 10,         /* of each field that is written beside others */
  RESERVED_AHEAD = 8 << 20,
};

struct fortap_data {
  int file;
  char *buffer;
  uint64_t written, end; /* the bytes between them wait in the buffer */
  uint64_t reserved;
  fortap_table known; /* content key -> offset and CRC of a record */
};

static char *gathered, *stored; /* for whichever file holds the lock */

static rlim_t size_limit(void) {
  static _Atomic rlim_t known;
  struct rlimit limit;
  if (!known) known = getrlimit(RLIMIT_FSIZE, &limit) ? RLIM_INFINITY : limit.rlim_cur;
  return known;
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

int fortap_write_at(int to, const char *bytes, size_t length, uint64_t offset) {
  if (offset + length > size_limit()) return EFBIG; /* not SIGXFSZ */
  while (length) {
    ssize_t count = pwrite(to, bytes, length, (off_t)offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count ? errno : ENOSPC;
    bytes += count;
    offset += (uint64_t)count;
    length -= (size_t)count;
  }
  return 0;
}

/* With `more`, the file may exist, and is added to. */
int fortap_data_open(fortap_data **opened, const char *path, bool more) {
  if (!stored && !(stored = aligned_alloc(4096, LARGE + 8 * 4096))) return ENOMEM;
  gathered = stored + LARGE; /* one PIECE */
  fortap_data *data = calloc(1, sizeof *data);
  if (!data) return ENOMEM;
  data->file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | (more ? 0 : O_EXCL), 0666);
  off_t size = data->file < 0 ? -1 : lseek(data->file, 0, SEEK_END);
  int error = size < 0 ? errno : (data->buffer = aligned_alloc(4096, BUFFER)) ? 0 : ENOMEM;
  if (error) {
    fortap_data_close(data);
    return error;
  }
  data->written = data->end = (uint64_t)size;
  *opened = data;
  return 0;
}

void fortap_data_close(fortap_data *data) {
  if (data->file >= 0) close(data->file);
  free(data->buffer);
  free(data->known.slots);
  free(data);
}

int fortap_data_flush(fortap_data *data) {
  uint64_t from = data->written;
  data->written = data->end;
  return fortap_write_at(data->file, data->buffer, data->end - from, from);
}

uint64_t fortap_data_size(fortap_data *data) { return data->end; }

void fortap_data_cut(fortap_data *data, uint64_t size) {
  if (ftruncate(data->file, (off_t)size) == 0) data->written = data->end = size;
}

/* Writing into reserved blocks is much faster on ext4 and XFS. A failure shows in the write. */
static void reserve(fortap_data *data, size_t size) {
#ifdef __linux__
  if (data->end + size <= data->reserved || size_limit() != RLIM_INFINITY) return;
  data->reserved = data->end + size + smaller(data->end, RESERVED_AHEAD);
  if (data->reserved > LARGE)
    (void)!fallocate(data->file, FALLOC_FL_KEEP_SIZE, (off_t)data->end, (off_t)(data->reserved - data->end));
#else
  (void)size;
#endif
}

static int advance(fortap_data *data, size_t length) {
  data->end += length;
  return data->end % BUFFER ? 0 : fortap_data_flush(data);
}

static int align(fortap_data *data) {
  size_t padding = -data->end % ALIGNMENT;
  memset(data->buffer + (data->end - data->written), 0, padding);
  return advance(data, padding);
}

/* The last block needs no checksum of its own: that of the whole record is in the index. */
static size_t sums_size(size_t record_size) { return (record_size - 1) / BLOCK * sizeof(uint32_t); }

static uint32_t *new_sums(size_t record_size) { return malloc(sums_size(record_size) + sizeof(uint32_t)); }

/* Copies a part of a record, and carries its CRC on. */
static void copy_summed(const fortap_stream *stream, size_t from, size_t length, char *to, uint32_t *crc, uint32_t *sums) {
  for (size_t until = from + length, part; from < until; from += part, to += part) {
    part = smaller(smaller(until - from, PIECE), BLOCK - from % BLOCK);
    fortap_stream_copy(stream, from, part, to);
    sums[from / BLOCK] = *crc = fortap_crc32c(*crc, to, part);
  }
}

/* Ties them to the index, or blocks from another capture would pass with their own checksums. */
static const char *sealed(uint32_t *sums, size_t record_size, uint32_t crc) {
  for (size_t i = 0; i < sums_size(record_size) / sizeof *sums; i++) sums[i] ^= crc;
  return (const char *)sums;
}

static int append_sums(fortap_data *data, uint32_t *sums, size_t record_size, uint32_t crc) {
  const char *bytes = sealed(sums, record_size, crc);
  int error = 0;
  for (size_t left = sums_size(record_size), length; left && !error; left -= length, bytes += length) {
    length = smaller(left, BUFFER - data->end % BUFFER);
    memcpy(data->buffer + (data->end - data->written), bytes, length);
    error = advance(data, length);
  }
  return error;
}

static int append(fortap_data *data, const fortap_stream *stream, fortap_extent *extent) {
  uint32_t *sums = new_sums(stream->size);
  int error = sums ? 0 : ENOMEM;
  *extent = (fortap_extent){data->end, 0};
  reserve(data, stream->size + sums_size(stream->size));
  for (size_t done = 0, length; done < stream->size && !error; done += length) {
    length = smaller(stream->size - done, BUFFER - data->end % BUFFER);
    copy_summed(stream, done, length, data->buffer + (data->end - data->written), &extent->crc, sums);
    error = advance(data, length);
  }
  if (!error) error = append_sums(data, sums, stream->size, extent->crc);
  free(sums);
  return error;
}

static const char *view(const fortap_stream *stream, size_t from, size_t length) {
  if (stream->rank == 0) return stream->address + from;
  fortap_stream_copy(stream, from, length, gathered);
  return gathered;
}

/* A key from the CRC of all bytes, or from that of a few samples. */
static uint64_t content_key(size_t size, uint32_t crc, bool sampled) {
  return fortap_key(2 * size + sampled, crc);
}

static uint64_t full_key(const fortap_stream *stream) {
  uint32_t crc = 0;
  for (size_t done = 0, length; done < stream->size; done += length) {
    length = smaller(stream->size - done, PIECE);
    crc = fortap_crc32c(crc, view(stream, done, length), length);
  }
  return content_key(stream->size, crc, false);
}

static uint64_t sampled_key(const fortap_stream *stream) {
  enum { SAMPLES = 61, SAMPLE = 64 };
  uint32_t crc = 0;
  for (size_t i = 0; i <= SAMPLES; i++)
    crc = fortap_crc32c(crc, view(stream, (stream->size - SAMPLE) * i / SAMPLES, SAMPLE), SAMPLE);
  return content_key(stream->size, crc, true);
}

static bool equals_bytes(const fortap_stream *stream, size_t from, size_t length, const char *old) {
  for (size_t done = 0, part; done < length; done += part) {
    part = smaller(length - done, PIECE);
    if (memcmp(old + done, view(stream, from + done, part), part)) return false;
  }
  return true;
}

/* A map spares a copy, but costs more than one to set up unless it is large. */
static bool equals_in_file(fortap_data *data, const fortap_stream *stream, size_t from, size_t length, uint64_t at) {
  if (length < LARGE)
    return pread(data->file, stored, length, (off_t)at) == (ssize_t)length &&
           equals_bytes(stream, from, length, stored);
  struct stat about; /* a map of a file that someone has cut off would kill the program */
  if (fstat(data->file, &about) || (uint64_t)about.st_size < at + length) return false;
  size_t skip = at % WINDOW;
  char *map = mmap(NULL, skip + length, PROT_READ, MAP_SHARED, data->file, (off_t)(at - skip));
  if (map == MAP_FAILED) return false;
  bool equal = equals_bytes(stream, from, length, map + skip);
  munmap(map, skip + length);
  return equal;
}

static bool equals_record(fortap_data *data, const fortap_stream *stream, uint64_t offset) {
  for (size_t done = 0, length; done < stream->size; done += length) {
    uint64_t at = offset + done;
    length = stream->size - done;
    if (at >= data->written) return equals_bytes(stream, done, length, data->buffer + (at - data->written));
    length = smaller(smaller(length, WINDOW - at % WINDOW), data->written - at);
    if (!equals_in_file(data, stream, done, length, at)) return false;
  }
  return true;
}

static bool reuse(fortap_data *data, const fortap_stream *stream, uint64_t key, fortap_extent *extent) {
  const fortap_slot *slot = fortap_table_find(&data->known, key);
  if (!slot || stream->size > data->end - slot->number || !equals_record(data, stream, slot->number)) return false;
  *extent = (fortap_extent){slot->number, (uint32_t)slot->count};
  return true;
}

static void remember(fortap_data *data, uint64_t key, const fortap_extent *extent) {
  fortap_slot *slot = fortap_table_insert(&data->known, key);
  if (!slot) return; /* without memory, a later duplicate is just written again */
  slot->number = extent->offset;
  atomic_store_explicit(&slot->count, extent->crc, memory_order_relaxed);
}

/* A field that fits in the buffer is checksummed there, and kept only if it is new. */
static int add_small(fortap_data *data, const fortap_stream *stream, fortap_extent *extent) {
  char *to = data->buffer + (data->end - data->written);
  const fortap_stream copy = {.address = to, .size = stream->size};
  uint32_t sums[LARGE / BLOCK];
  *extent = (fortap_extent){data->end, 0};
  copy_summed(stream, 0, copy.size, to, &extent->crc, sums);
  if (copy.size >= SHARED_FROM) {
    uint64_t key = content_key(copy.size, extent->crc, false);
    if (reuse(data, &copy, key, extent)) return 0;
    remember(data, key, extent);
  }
  reserve(data, copy.size + sums_size(copy.size));
  int error = advance(data, copy.size);
  return error ? error : append_sums(data, sums, copy.size, extent->crc);
}

/* Samples spare a large array the extra pass for its CRC: new samples mean new data, and
   known samples name the record that it most likely equals. */
int fortap_data_add(fortap_data *data, const fortap_stream *stream, fortap_extent *extent) {
  *extent = (fortap_extent){0, 0};
  int error = align(data);
  if (error || stream->size == 0) return error;
  if (stream->size < LARGE && stream->size <= BUFFER - data->end % BUFFER) return add_small(data, stream, extent);
  uint64_t sampled = stream->size >= LARGE ? sampled_key(stream) : 0;
  bool maybe_known = !sampled || fortap_table_find(&data->known, sampled);
  if (sampled && reuse(data, stream, sampled, extent)) return 0;
  if (!maybe_known || !reuse(data, stream, full_key(stream), extent)) {
    if ((error = append(data, stream, extent))) return error;
    remember(data, content_key(stream->size, extent->crc, false), extent);
  }
  if (sampled) remember(data, sampled, extent);
  return 0;
}

typedef struct { /* one of several fields that are being written side by side */
  const fortap_stream *stream;
  fortap_extent *extent;
  char *staged;
  uint32_t *sums;
  size_t done, flushed;
} lane;

static int advance_lane(fortap_data *data, lane *each, size_t until) {
  for (size_t length; each->done < until;) {
    char *to = each->staged + (each->done - each->flushed);
    length = smaller(until - each->done, STAGED - (each->extent->offset + each->done) % STAGED);
    copy_summed(each->stream, each->done, length, to, &each->extent->crc, each->sums);
    each->done += length;
    if (each->done < each->stream->size && (each->extent->offset + each->done) % STAGED) continue;
    uint64_t at = each->extent->offset + each->flushed;
    int error = fortap_write_at(data->file, each->staged, each->done - each->flushed, at);
    if (error) return error;
    each->flushed = each->done;
  }
  return 0;
}

static int write_lanes(fortap_data *data, lane *lanes, int used, size_t steps) {
  int error = fortap_data_flush(data);
  if (error) return error;
  for (lane *each = lanes; each < lanes + used; each++) {
    size_t size = each->stream->size + sums_size(each->stream->size);
    *each->extent = (fortap_extent){data->end += -data->end % ALIGNMENT, 0};
    reserve(data, size);
    data->written = data->end += size;
  }
  for (size_t step = 1; step <= steps; step++)
    for (lane *each = lanes; each < lanes + used; each++) {
      size_t size = each->stream->size;
      if ((error = advance_lane(data, each, step == steps ? size : size / steps * step))) return error;
    }
  for (lane *each = lanes; each < lanes + used; each++) {
    size_t size = each->stream->size;
    const char *sums = sealed(each->sums, size, each->extent->crc);
    if ((error = fortap_write_at(data->file, sums, sums_size(size), each->extent->offset + size))) return error;
    remember(data, content_key(size, each->extent->crc, false), each->extent);
    remember(data, sampled_key(each->stream), each->extent);
  }
  return 0;
}

/* The components of a large array of structures, side by side. */
int fortap_data_add_together(fortap_data *data, const fortap_stream *streams, fortap_extent *extents,
                             int count, size_t steps) {
  static char *staging;
  lane lanes[FORTAP_MOST_TOGETHER];
  int used = 0, error = 0;
  if (!staging && !(staging = aligned_alloc(4096, (size_t)FORTAP_MOST_TOGETHER * STAGED))) return ENOMEM;
  for (int i = 0; i < count && !error; i++) {
    if (streams[i].size < LARGE || fortap_table_find(&data->known, sampled_key(&streams[i]))) {
      error = fortap_data_add(data, &streams[i], &extents[i]);
    } else {
      lanes[used] = (lane){&streams[i], &extents[i], staging + (size_t)used * STAGED, new_sums(streams[i].size), 0, 0};
      if (!lanes[used++].sums) error = ENOMEM;
    }
  }
  if (!error) error = write_lanes(data, lanes, used, steps);
  while (used) free(lanes[--used].sums);
  return error;
}
