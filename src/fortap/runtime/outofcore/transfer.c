/* Copies between a column-major array and the sections of any layout and order, a box at a time,
   so that each side is passed over once. */
#include "outofcore.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LONGEST_SIDE = 1 << 16 };

typedef struct {
  char *start;
  int64_t stride[OOC_RANK];
} section_map;

typedef struct { /* elements that follow each other on both sides */
  int64_t at, count, owner, local;
} run;

typedef struct {
  ooc_distribution files;
  int64_t size, extent[OOC_RANK], stride[OOC_RANK]; /* of the array */
  int64_t weight[OOC_RANK], first_section;          /* from owners to the number of a section */
  ooc_part part;
  ooc_section own;
  section_map *sections;
  run *runs[OOC_RANK];
  bool to_files;
} transfer;

static int64_t find_runs(transfer *t, int d, int64_t from, int64_t count) {
  const ooc_spread *theirs = &t->files.spread[d], *ours = t->part.distribution ? &t->part.distribution->spread[d] : NULL;
  int64_t index = ours ? ooc_global_index(ours, t->own.owner[d], from, t->files.extent[d]) : from, found = 0;
  for (int64_t at = from; at < from + count; at++, index++) {
    if (ours && ooc_owner(ours, index) != t->own.owner[d]) index = ooc_global_index(ours, t->own.owner[d], at, t->files.extent[d]);
    int64_t owner = ooc_owner(theirs, index), local = ooc_owned_before(theirs, owner, index);
    run *last = d == 0 && found ? &t->runs[d][found - 1] : NULL;
    if (last && last->owner == owner && last->local + last->count == local) last->count++;
    else t->runs[d][found++] = (run){at, 1, owner, local};
  }
  return found;
}

static inline void copy(bool to_files, char *in_array, char *in_file, size_t size) {
  memcpy(to_files ? in_file : in_array, to_files ? in_array : in_file, size);
}

static void copy_column(const transfer *t, char *column, int64_t run_count, const int64_t *position) {
  int64_t section = t->first_section, step = 0, owner = -1;
  char *theirs = NULL;
  for (int d = 1; d < t->files.rank; d++) section += t->weight[d] * t->runs[d][position[d]].owner;
  for (const run *each = t->runs[0]; each < t->runs[0] + run_count; each++) {
    if (each->owner != owner) {
      const section_map *map = &t->sections[section + t->weight[0] * (owner = each->owner)];
      theirs = map->start, step = map->stride[0];
      for (int d = 1; d < t->files.rank; d++) theirs += map->stride[d] * t->runs[d][position[d]].local;
    }
    char *ours = column + each->at * t->size, *there = theirs + each->local * step;
    if (step == t->size && each->count > 1) copy(t->to_files, ours, there, (size_t)(each->count * step));
    else if (t->size == 8) for (int64_t i = 0; i < each->count; i++) copy(t->to_files, ours + 8 * i, there + step * i, 8);
    else for (int64_t i = 0; i < each->count; i++) copy(t->to_files, ours + t->size * i, there + step * i, (size_t)t->size);
  }
}

/* Counts through all positions below `limit`, from dimension `first` on. */
static bool advance(int64_t *position, const int64_t *step, const int64_t *limit, int first, int rank) {
  for (int d = first; d < rank; position[d++] = 0)
    if ((position[d] += step ? step[d] : 1) < limit[d]) return true;
  return false;
}

/* Long where either side is contiguous: in the first dimensions, and for rows in the last. */
static void choose_box(const transfer *t, bool is_row_major, int64_t *side) {
  int rank = t->files.rank;
  int64_t bytes = t->size, most = ooc_budget() / 8;
  for (int d = 0; d < rank; d++) side[d] = 1;
  for (int low = 0, high = rank - 1, turn = 0; low <= high && 2 * bytes <= most; turn++) {
    int d = is_row_major && turn % 2 ? high : low;
    if (side[d] < t->extent[d] && side[d] < LONGEST_SIDE) side[d] *= 2, bytes *= 2;
    else if (d == low) low++;
    else high--;
  }
}

static void copy_boxes(transfer *t, char *array, bool is_row_major) {
  int rank = t->files.rank;
  int64_t side[OOC_RANK], corner[OOC_RANK] = {0}, counts[OOC_RANK], known[OOC_RANK];
  choose_box(t, is_row_major, side);
  for (int d = 0; d < rank; d++) t->runs[d] = ooc_must(malloc((size_t)side[d] * sizeof(run))), known[d] = -1;
  do {
    for (int d = 0; d < rank; known[d] = corner[d], d++)
      if (known[d] != corner[d]) counts[d] = find_runs(t, d, corner[d], side[d] < t->extent[d] - corner[d] ? side[d] : t->extent[d] - corner[d]);
    int64_t position[OOC_RANK] = {0};
    do {
      char *column = array;
      for (int d = 1; d < rank; d++) column += t->stride[d] * t->runs[d][position[d]].at;
      copy_column(t, column, counts[0], position);
    } while (advance(position, NULL, counts, 1, rank));
  } while (advance(corner, side, t->extent, 0, rank));
  for (int d = 0; d < rank; d++) free(t->runs[d]);
}

static ooc_region *mapped(int file, int64_t size, bool read_only, bool in_large_pages) {
  ooc_region *region = ooc_reserve((size_t)size);
  if (region && ooc_map(region, file, read_only, in_large_pages)) return region;
  if (!region && file >= 0) close(file);
  ooc_release(region);
  return NULL;
}

static void place_sections(transfer *t, const ooc_metadata *metadata, ooc_region **files) {
  int64_t count = ooc_processor_count(&t->files), offset = 0;
  t->sections = ooc_must(malloc((size_t)count * sizeof *t->sections));
  for (int64_t processor = 0; processor < count; processor++) {
    ooc_section section;
    ooc_section_of(&section, &t->files, processor);
    t->sections[processor].start = metadata->layout == OOC_PER_PROCESSOR ? files[processor]->address : files[0]->address + offset;
    offset += section.elements * t->size;
    for (int64_t i = 0, stride = t->size; i < t->files.rank; i++) {
      int64_t d = metadata->is_row_major ? t->files.rank - 1 - i : i;
      t->sections[processor].stride[d] = stride;
      stride *= section.extent[d];
    }
  }
  for (int64_t axis = 0, weight = 1; axis < t->files.axes; weight *= t->files.grid[axis++]) {
    if (t->files.pinned[axis] > 0) t->first_section += weight * t->files.pinned[axis];
    for (int d = 0; d < t->files.rank; d++)
      if (t->files.spread[d].axis == axis) t->weight[d] = weight;
  }
}

/* `file` holds the part. What goes to the files is on the disk on return, unless they are scratch. */
bool ooc_transfer(int file, ooc_part part, const char *path, const char *tag, const ooc_metadata *metadata, bool to_files) {
  transfer t = {.files = metadata->distribution, .size = metadata->element_size, .part = part, .to_files = to_files};
  if (metadata->layout == OOC_GLOBAL) ooc_distribute(&t.files, &(ooc_array){0});
  if (part.distribution) ooc_section_of(&t.own, part.distribution, part.processor);
  int64_t bytes = t.size, count = ooc_file_count(metadata);
  for (int d = 0; d < t.files.rank; bytes *= t.extent[d++]) t.stride[d] = bytes, t.extent[d] = part.distribution ? t.own.extent[d] : t.files.extent[d];
  if (!bytes) return true;
  bool in_large_pages = !metadata->is_row_major && ooc_processor_count(&t.files) * 4 * OOC_ALIGNMENT <= ooc_budget();
  ooc_region *array = mapped(dup(file), bytes, to_files, !metadata->is_row_major), **files = ooc_must(calloc((size_t)count, sizeof *files));
  bool done = array;
  char name[OOC_NAME];
  for (int64_t i = 0; done && i < count; i++) {
    int64_t size = ooc_data_file(name, path, tag, metadata, i);
    int opened = open(name, (to_files ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    done = opened < 0 ? ooc_fail("cannot open %s: %s", name, strerror(errno)) : !!(files[i] = mapped(opened, size, !to_files, in_large_pages));
    if (done) close(files[i]->file), files[i]->file = OOC_NOT_KEPT; /* there may be more files than descriptors */
  }
  if (done) place_sections(&t, metadata, files), copy_boxes(&t, array->address, metadata->is_row_major);
  ooc_release(array);
  for (int64_t i = count - 1; i >= 0; i--) {
    /* Ranks on other nodes must see a shared file's pages even if it is scratch. */
    bool syncs = done && to_files && (!metadata->is_scratch || part.distribution);
    if (syncs && msync(files[i]->address, files[i]->size, MS_SYNC)) done = ooc_fail("cannot write %s: %s", path, strerror(errno));
    ooc_release(files[i]);
  }
  free(files);
  free(t.sections);
  return done;
}
