/* TRANSPOSE and MATMUL in blocks. The compiler's own go across the columns, which would read an
   array from the disk once for each page's worth of rows. Each gives false where that does no harm,
   or where it cannot do the same, and then the statement runs as written. */
#include "outofcore.h"

#include "../descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void fortap_ooc_multiply(int64_t category, int64_t size, int64_t m, int64_t k, int64_t n, const void *a, const void *b, void *c); /* in Fortran */

typedef struct {
  char *start;
  int64_t rows, columns, size, offset;
  int file; /* -1: it is in memory; OOC_NOT_KEPT: it can be reached only there */
} matrix;

typedef struct {
  int64_t row, column, rows, columns;
} box;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t bytes_in(const matrix *m) { return m->rows * m->columns * m->size; }

static bool matrix_in(matrix *m, const void *descriptor, bool is_written) {
  fortap_array array;
  fortap_array_in(&array, descriptor, NULL);
  *m = (matrix){(char *)array.address, array.extent[0], array.extent[1], (int64_t)array.element_size, 0, -1};
  ooc_lock();
  const ooc_region *region = ooc_region_at(m->start);
  bool is_usable = !region || (region->file >= 0 && (region->connection || !region->array) && !(is_written && region->is_read_only));
  if (region) m->file = region->file, m->offset = m->start - region->address;
  ooc_unlock();
  return is_usable && bytes_in(m) > 0 && array.stride[0] == m->size && array.stride[1] == m->size * m->rows;
}

static bool overlap(const matrix *a, const matrix *b) { return a->start < b->start + bytes_in(b) && b->start < a->start + bytes_in(a); }

static box clipped(const matrix *m, box b) { return (box){b.row, b.column, least(b.rows, m->rows - b.row), least(b.columns, m->columns - b.column)}; }

/* Whole columns follow each other, and go as one piece. */
static box pieces_of(const matrix *m, box b) { return b.rows == m->rows ? (box){0, b.column, b.rows * b.columns, 1} : b; }

static int64_t place_of(const matrix *m, box b, int64_t piece) { return ((b.column + piece) * m->rows + b.row) * m->size; }

/* By system calls, which move just these bytes. A fault would bring megabytes around them. */
static void move_box(const matrix *m, box b, char *buffer, bool writes) {
  bool has_file = m->file >= 0 && m->file != OOC_NOT_KEPT;
  b = pieces_of(m, b);
  size_t length = (size_t)(b.rows * m->size);
  for (int64_t j = 0; j < b.columns && has_file && !writes && b.columns > 1; j++)
    posix_fadvise(m->file, m->offset + place_of(m, b, j), (off_t)length, POSIX_FADV_WILLNEED);
  for (int64_t j = 0; j < b.columns; j++, buffer += length) {
    int64_t at = place_of(m, b, j);
    size_t done = 0;
    if (has_file && writes && !fortap_write_at(m->file, buffer, length, (uint64_t)(m->offset + at))) continue;
    for (ssize_t got; has_file && !writes && done < length && (got = pread(m->file, buffer + done, length - done, m->offset + at + (int64_t)done)) > 0;)
      done += (size_t)got;
    if (done < length) memcpy(writes ? m->start + at : buffer, writes ? buffer : m->start + at, length); /* a fault says what is wrong */
  }
}

static char *take_buffer(int64_t size) {
  char *buffer = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (buffer == MAP_FAILED) ooc_fail("there is no memory for a buffer of %lld bytes. Lower FORTAP_MEMORY.", (long long)size), ooc_stop(NULL);
#ifdef MADV_HUGEPAGE
  madvise(buffer, (size_t)size, MADV_HUGEPAGE);
#endif
  ooc_set_aside(size);
  return buffer;
}

static void give_back(char *buffer, int64_t size) {
  munmap(buffer, (size_t)size);
  ooc_set_aside(-size);
}

static inline __attribute__((always_inline)) void turn_tiles(char *to, int64_t to_rows, const char *from, int64_t from_rows, int64_t rows, int64_t columns, size_t size) {
  enum { TILE = 16 };
  for (int64_t i0 = 0; i0 < rows; i0 += TILE)
    for (int64_t j0 = 0; j0 < columns; j0 += TILE)
      for (int64_t i = i0; i < least(i0 + TILE, rows); i++)
        for (int64_t j = j0; j < least(j0 + TILE, columns); j++) memcpy(to + (size_t)(i * to_rows + j) * size, from + (size_t)(j * from_rows + i) * size, size);
}

/* Transposes a block of rows by columns. */
static void turn(char *to, int64_t to_rows, const char *from, int64_t from_rows, int64_t rows, int64_t columns, int64_t size) {
  if (size == 8) turn_tiles(to, to_rows, from, from_rows, rows, columns, 8);
  else if (size == 4) turn_tiles(to, to_rows, from, from_rows, rows, columns, 4);
  else turn_tiles(to, to_rows, from, from_rows, rows, columns, (size_t)size);
}

/* Two passes, in large pieces. The first deals each panel of columns out to the bands of the
   result, as blocks that lie one after another. The second puts each band in order. */
static void transpose_in_bands(const matrix *to, const matrix *from) {
  int64_t size = from->size, elements = ooc_budget() / 4 / size;
  int64_t width = least(elements / from->rows + 1, from->columns), height = least(elements / from->columns + 1, from->rows);
  int64_t large = (width * from->rows > height * from->columns ? width * from->rows : height * from->columns) * size;
  char *in = take_buffer(2 * large), *out = in + large;
  matrix flat = {to->start, to->rows * to->columns, 1, size, to->offset, to->file};
  for (int64_t j = 0; j < from->columns; j += width) {
    box panel = clipped(from, (box){0, j, from->rows, width});
    move_box(from, panel, in, false);
    for (int64_t i = 0; i < from->rows; i += height) {
      int64_t rows = least(height, from->rows - i);
      turn(out, panel.columns, in + i * size, from->rows, rows, panel.columns, size);
      move_box(&flat, (box){i * to->rows + j * rows, 0, rows * panel.columns, 1}, out, true);
    }
    ooc_write_behind(to->file, bytes_in(to));
  }
  for (int64_t i = (from->rows - 1) / height * height; i >= 0 && width < from->columns; i -= height) { /* the last may still be cached */
    box band = clipped(to, (box){0, i, to->rows, height});
    move_box(to, band, in, false);
    for (int64_t j = 0; j < to->rows; j += width)
      for (int64_t c = 0, rows = least(width, to->rows - j); c < band.columns; c++)
        memcpy(out + (c * to->rows + j) * size, in + (j * band.columns + c * rows) * size, (size_t)(rows * size));
    move_box(to, band, out, true);
    ooc_write_behind(to->file, bytes_in(to));
  }
  give_back(in, 2 * large);
}

/* For a matrix with a row or a column that is too long for a panel. */
static void transpose_in_tiles(const matrix *to, const matrix *from) {
  int64_t size = from->size, elements = ooc_budget() / 4 / size + 1, side = 1;
  while (4 * side * side <= elements) side *= 2;
  int64_t height = least(from->rows, elements / least(side, from->columns)), width = least(from->columns, elements / height);
  char *in = take_buffer(2 * elements * size), *out = in + elements * size;
  for (int64_t j = 0; j < from->columns; j += width) {
    for (int64_t i = 0; i < from->rows; i += height) {
      box tile = clipped(from, (box){i, j, height, width});
      move_box(from, tile, in, false);
      turn(out, tile.columns, in, tile.rows, tile.rows, tile.columns, size);
      move_box(to, (box){j, i, tile.columns, tile.rows}, out, true);
    }
  }
  give_back(in, 2 * elements * size);
}

/* If the result overlaps an operand, it is made in a scratch file. */
static ooc_region *stand_in(matrix *result) {
  ooc_lock();
  ooc_region *region = ooc_scratch_region((size_t)bytes_in(result));
  ooc_unlock();
  if (!region) ooc_stop(NULL);
  *result = (matrix){region->address, result->rows, result->columns, result->size, 0, region->file};
  return region;
}

static void hand_in(ooc_region *region, const matrix *result) {
  if (!region) return;
  memcpy(result->start, region->address, region->size);
  ooc_lock();
  ooc_release(region);
  ooc_unlock();
}

/* Most calls come from routines that work on small matrices, and must be quick. */
static int64_t size_of(const void *descriptor) {
  fortap_array array;
  fortap_array_in(&array, descriptor, NULL);
  return array.extent[0] * array.extent[1] * (int64_t)array.element_size;
}

bool fortap_ooc_transposed(const void *result, const void *operand) {
  matrix to, from;
  if (size_of(result) <= ooc_budget() / 2) return false;
  if (!matrix_in(&to, result, true) || !matrix_in(&from, operand, false) || (to.file < 0 && from.file < 0)) return false;
  if (to.size != from.size || to.rows != from.columns || to.columns != from.rows) return false;
  matrix made = to;
  ooc_region *scratch = overlap(&to, &from) ? stand_in(&made) : NULL;
  int64_t longest = (from.rows > from.columns ? from.rows : from.columns) * from.size;
  (longest <= ooc_budget() / 32 ? transpose_in_bands : transpose_in_tiles)(&made, &from);
  hand_in(scratch, &to);
  return true;
}

/* A library rounds what is left over from its unrolled loops in another way. So blocks leave
   over just what the whole would. */
static int64_t unrolled(int64_t count) { return (count + 7) / 8 * 8; }

/* Each element is still one whole sum of the compiler's MATMUL, so it keeps its bits. A panel of
   A's rows stays in memory while B goes by. */
bool fortap_ooc_multiplied(const void *result, const void *left, const void *right, int64_t category) {
  matrix c, a, b;
  if (size_of(result) + size_of(left) + size_of(right) <= ooc_budget()) return false;
  if (!matrix_in(&c, result, true) || !matrix_in(&a, left, false) || !matrix_in(&b, right, false) || (a.file < 0 && b.file < 0 && c.file < 0)) return false;
  if (a.size != c.size || b.size != c.size || a.columns != b.rows || a.rows != c.rows || b.columns != c.columns) return false;
  if (c.size != (category == 2 ? 8 : 4) && c.size != (category == 2 ? 16 : 8)) return false;
  int64_t size = c.size, elements = ooc_budget() / size, inner = a.columns;
  int64_t height = least(a.rows, elements / 16 * 13 / inner + 1), passes = (a.rows + height - 1) / height;
  height = least(a.rows, unrolled((a.rows + passes - 1) / passes));
  int64_t width = least(b.columns, unrolled(elements / 8 / (inner + height) + 1)), total = (height * inner + (inner + height) * width) * size;
  char *panel = take_buffer(total), *columns = panel + height * inner * size, *block = columns + inner * width * size;
  matrix made = c;
  ooc_region *scratch = overlap(&c, &a) || overlap(&c, &b) ? stand_in(&made) : NULL;
  for (int64_t i = 0; i < a.rows; i += height) {
    move_box(&a, clipped(&a, (box){i, 0, height, inner}), panel, false);
    for (int64_t j = 0; j < b.columns; j += width) {
      box part = clipped(&c, (box){i, j, height, width});
      move_box(&b, (box){0, j, inner, part.columns}, columns, false);
      fortap_ooc_multiply(category, size, part.rows, inner, part.columns, panel, columns, block);
      move_box(&made, part, block, true);
    }
  }
  give_back(panel, total);
  hand_in(scratch, &c);
  return true;
}
