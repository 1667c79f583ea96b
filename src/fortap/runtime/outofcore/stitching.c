/* Maps the sections of a distributed layout straight into one array, which needs no working copy.
   That can be done where each run of elements starts on a page, in the array and in its file. */
#include "outofcore.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_MAPS = 50000 /* Linux allows 65,530 by default */, MOST_FILES = 256 };
enum { SHORTEST = 1 << 18 }; /* with shorter runs, faults cost more than a working copy does */

typedef struct {
  int64_t start, stride[OOC_RANK];
  int file;
} section_place;

/* Gives the number of runs, or 0 if one is not on a page. With `region`, it maps them. */
static int64_t each_run(const ooc_metadata *metadata, const section_place *sections, int64_t page, const ooc_region *region, int protection) {
  const ooc_distribution *whole = &metadata->distribution;
  int64_t slab = metadata->element_size, index[OOC_RANK] = {0}, runs = 0;
  int first = 0; /* the runs go along the first dimension that is distributed */
  while (first < whole->rank - 1 && whole->spread[first].count == 1) slab *= whole->extent[first++];
  const ooc_spread *along = &whole->spread[first];
  if (along->stride != 1) return 0;
  for (int64_t at = 0, total = ooc_total_bytes(metadata), count; at < total; at += count * slab) {
    const section_place *section = &sections[ooc_processor_of(whole, index)];
    int64_t offset = section->start, rest = whole->extent[first] - index[first];
    for (int d = first; d < whole->rank; d++)
      offset += section->stride[d] * ooc_owned_before(&whole->spread[d], ooc_owner(&whole->spread[d], index[d]), index[d]);
    count = along->block - (along->offset + index[first]) % along->block;
    if (along->count == 1 || count > rest) count = rest;
    if (at % page || offset % page || ++runs > MOST_MAPS) return 0;
    if (region && mmap(region->address + at, (size_t)(count * slab), protection, MAP_SHARED | MAP_FIXED, section->file, offset) == MAP_FAILED) return 0;
    index[first] += count;
    for (int d = first; d < whole->rank - 1 && index[d] == whole->extent[d]; d++) index[d] = 0, index[d + 1]++;
  }
  return runs;
}

static section_place *places_of(const ooc_metadata *metadata) {
  int64_t count = ooc_processor_count(&metadata->distribution);
  section_place *places = ooc_must(calloc((size_t)count, sizeof *places));
  for (int64_t processor = 0, start = 0; processor < count; processor++) {
    ooc_section section;
    ooc_section_of(&section, &metadata->distribution, processor);
    places[processor].start = metadata->layout == OOC_SECTIONS ? start : 0;
    start += section.elements * metadata->element_size;
    for (int64_t d = 0, stride = metadata->element_size; d < metadata->distribution.rank; stride *= section.extent[d++]) places[processor].stride[d] = stride;
  }
  return places;
}

/* How many maps it takes; 0 if it cannot be done. */
int64_t ooc_stitches(const ooc_metadata *metadata) {
  if (metadata->is_row_major || metadata->layout == OOC_GLOBAL || ooc_file_count(metadata) > MOST_FILES) return 0;
  section_place *places = places_of(metadata);
  int64_t runs = each_run(metadata, places, sysconf(_SC_PAGESIZE), NULL, 0), taken = 0;
  free(places);
  for (const ooc_connection *c = ooc_connections; c; c = c->next) taken += c->stitches;
  return taken + runs <= MOST_MAPS && runs * SHORTEST <= ooc_total_bytes(metadata) ? runs : 0;
}

bool ooc_stitch(ooc_region *region, const char *path, const ooc_metadata *metadata, bool read_only) {
  char name[OOC_NAME];
  section_place *places = places_of(metadata);
  int64_t files = ooc_file_count(metadata), opened = 0;
  for (; opened < files; opened++) {
    ooc_data_file(name, path, "", metadata, opened);
    if ((places[opened].file = open(name, (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC)) < 0) break;
  }
  for (int64_t i = files; i < ooc_processor_count(&metadata->distribution); i++) places[i].file = places[0].file;
  ooc_unmap(region);
  bool done = (opened == files && each_run(metadata, places, 1, region, PROT_READ | (read_only ? 0 : PROT_WRITE))) ||
              ooc_fail("cannot map %s: %s", name, strerror(errno));
  while (opened--) close(places[opened].file);
  ooc_mapped(region, OOC_NOT_KEPT, read_only, each_run(metadata, places, OOC_ALIGNMENT, NULL, 0));
  free(places);
  if (!done) ooc_unmap(region);
  return done;
}
