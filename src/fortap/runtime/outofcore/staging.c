/* Gives an array the file that it is mapped from. That is a data file if one has just the array's
   elements in Fortran's order, or several that can be stitched. Otherwise the data is gathered into a working copy, and scattered
   at CLOSE. Until then the old files stay as they are, and the metadata points at the copy. */
#include "outofcore.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *shape_text(const int64_t *extent, int rank, char *text) {
  for (int d = 0, at = 0; d < rank; d++) at += sprintf(text + at, "%c%lld%s", d ? ',' : '(', (long long)extent[d], d + 1 < rank ? "" : ")");
  return text;
}

static bool fits(const ooc_connection *c, const ooc_region *region, const ooc_metadata *stored) {
  char one[256], other[256];
  const ooc_distribution *given = &region->shape->distribution;
  if (!ooc_same_type(region->shape->type.bytes, stored->type.bytes))
    return ooc_fail("%s has the wrong type for %s: it is %s, and the file holds %s%s", region->array->name, c->path,
                    ooc_type_text(region->shape->type.bytes, one, sizeof one), ooc_type_text(stored->type.bytes, other, sizeof other),
                    region->shape->element_size == stored->element_size && strstr(stored->type.bytes, "components") ? " with other components" : "");
  ooc_section own;
  if (c->is_local) ooc_section_of(&own, &c->local, ooc_job()->rank);
  const int64_t *extent = c->is_local ? own.extent : stored->distribution.extent;
  int rank = stored->distribution.rank;
  if (given->rank == rank && (memcmp(given->extent, extent, (size_t)rank * sizeof *extent) == 0 || (c->is_local && !own.elements && !ooc_total_bytes(region->shape))))
    return true;
  return ooc_fail("%s has the wrong shape for %s: it is %s, and %s is %s", region->array->name, c->path, shape_text(given->extent, given->rank, one),
                  c->is_local ? "this rank's section" : "the file's array", shape_text(extent, rank, other));
}

/* Whether the files are one, with the elements in Fortran's order. */
static bool is_in_order(const ooc_metadata *metadata) {
  const ooc_distribution *distribution = &metadata->distribution;
  if ((metadata->is_row_major && distribution->rank > 1) || ooc_file_count(metadata) > 1) return false;
  for (int d = 0; d < distribution->rank && metadata->layout != OOC_GLOBAL; d++) {
    const ooc_spread *spread = &distribution->spread[d];
    if (spread->count > 1 && (d < distribution->rank - 1 || spread->is_cyclic || spread->stride < 0)) return false;
  }
  return true;
}

static ooc_part part_of(const ooc_connection *c) { return (ooc_part){c->is_local ? &c->local : NULL, ooc_job()->rank}; }

/* A rank holds its turn, as its pages of a shared file have other ranks' elements too. */
static bool transfer(ooc_connection *c, const char *tag, const ooc_metadata *metadata, bool to_files) {
  bool is_shared = c->is_local && to_files;
  if (is_shared && !ooc_take_turn(c)) return false;
  bool done = ooc_transfer(c->data, part_of(c), c->path, tag, metadata, to_files);
  if (is_shared) ooc_end_turn(c);
  return done;
}

static bool open_data(ooc_connection *c, const char *name, int flags) {
  c->data = open(name, flags | (c->is_read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC, 0666);
  return c->data >= 0 || ooc_fail("cannot open %s: %s", name, strerror(errno));
}

static bool make_working_copy(ooc_connection *c, const char *name, int64_t size) {
  bool is_named = !c->is_local && !c->is_read_only;
  if (is_named ? !open_data(c, name, O_CREAT | O_EXCL) : (c->data = ooc_scratch_file(size)) < 0) return false;
  bool done = (!is_named || ooc_reserve_space(c->data, size, name)) && (c->is_new || transfer(c, "", &c->stored, false));
  if (done && is_named) {
    c->stored.has_working_copy = true;
    done = ooc_take_turn(c) && ooc_write_metadata(c);
    ooc_end_turn(c);
  }
  if (!done && is_named) unlink(name), c->stored.has_working_copy = false;
  return done;
}

/* Decides what the files are to be like after CLOSE. */
static bool choose_layout(ooc_connection *c, const ooc_region *region) {
  ooc_copy_metadata(&c->wanted, c->is_new ? region->shape : &c->stored);
  if (!c->is_new && (c->layout < 0 || c->is_local || c->is_read_only)) return true;
  c->wanted.layout = c->layout < 0 ? OOC_GLOBAL : (ooc_layout)c->layout;
  c->wanted.is_scratch = c->is_new ? c->is_scratch : c->stored.is_scratch;
  c->wanted.distribution = c->is_local ? c->local : region->shape->distribution;
  if (!c->is_local && !ooc_distribute(&c->wanted.distribution, region->array)) return false;
  c->is_rewritten = !c->is_new && (c->wanted.layout != c->stored.layout ||
                                   (c->wanted.layout != OOC_GLOBAL && !ooc_same_owners(&c->wanted.distribution, &c->stored.distribution)));
  if (c->is_rewritten) c->wanted.is_row_major = false;
  return true;
}

static bool prepare(ooc_connection *c, const ooc_region *region) {
  char name[OOC_NAME];
  if ((!c->is_new && !fits(c, region, &c->stored)) || !choose_layout(c, region)) return false;
  if (c->is_new && (!fits(c, region, &c->wanted) || !ooc_enter(c) || !fits(c, region, &c->stored))) return false;
  const ooc_metadata *stored = &c->stored;
  if (!c->is_local && !c->is_read_only) ooc_remove_leftovers(c->path, !stored->has_working_copy);
  bool has_own_file = c->is_local && stored->layout == OOC_PER_PROCESSOR && !stored->is_row_major && ooc_same_owners(&c->local, &stored->distribution);
  bool is_whole = !c->is_local || ooc_job()->size == 1;
  bool is_direct = has_own_file || (is_whole && is_in_order(stored));
  if (!stored->has_working_copy && !c->is_rewritten && (is_direct || (is_whole && (c->stitches = ooc_stitches(stored))))) {
    ooc_data_file(name, c->path, "", stored, has_own_file ? ooc_job()->rank : 0);
    return open_data(c, name, 0);
  }
  c->is_staged = true;
  c->is_rewritten |= stored->has_working_copy && !c->is_read_only; /* some files may be missing */
  if (c->is_rewritten && !(ooc_may_create(c->path, &c->wanted, stored) && ooc_create_files(c->path, OOC_NEW, &c->wanted))) return false;
  sprintf(name, "%s" OOC_WORK, c->path);
  if (stored->has_working_copy ? open_data(c, name, 0) : make_working_copy(c, name, ooc_total_bytes(region->shape))) return true;
  if (c->is_rewritten) ooc_remove_files(c->path, OOC_NEW, &c->wanted);
  return false;
}

bool ooc_attach(ooc_connection *c, ooc_region *region) {
  if (c->region) return ooc_fail("%s belongs to %s (%s) already", c->path, c->region->array->name, c->region->array->where);
  bool is_first = c->data < 0, is_empty = c->is_new && is_first;
  bool has_values = region->file >= 0 && region->values >= (is_empty ? OOC_DEFAULT_VALUES : OOC_SOURCE_VALUES);
  if (has_values && c->is_read_only) return ooc_fail("%s is given values, but %s is open with ACTION='READ'", region->array->name, c->path);
  if (is_first ? !prepare(c, region) : !fits(c, region, &c->stored)) {
    if (is_first && c->data >= 0) close(c->data), c->data = -1;
    if (is_first && c->is_new && c->lock >= 0 && !c->is_local) ooc_leave(c, false), ooc_remove_unused(c->path);
    return false;
  }
  int values = has_values ? dup(region->file) : -1;
  bool done = c->stitches ? ooc_stitch(region, c->path, &c->stored, c->is_read_only) : ooc_map(region, fcntl(c->data, F_DUPFD_CLOEXEC, 0), c->is_read_only, true);
  for (ssize_t at = 0, got; done && has_values && (size_t)at < region->size; at += got)
    if ((got = pread(values, region->address + at, region->size - (size_t)at, at)) <= 0) done = ooc_fail("cannot write %s: %s", c->path, strerror(errno));
  if (values >= 0) close(values);
  if (!done) return false;
  region->values = OOC_NO_VALUES;
  region->connection = c;
  c->region = region;
  return true;
}

void ooc_detach(ooc_region *region) {
  if (!region || !region->connection) return;
  ooc_unmap(region);
  region->was_closed = true;
  region->connection->region = NULL;
  region->connection = NULL;
}

/* Puts the data into the files, and onto the disk. */
bool ooc_store(ooc_connection *c) {
  if (c->is_read_only) return true;
  /* The copy must last through a power cut if the old files will not. */
  bool syncs = c->is_staged ? c->is_rewritten : !c->stored.is_scratch;
  if (syncs && fdatasync(c->data)) return ooc_fail("cannot write %s: %s", c->path, strerror(errno));
  if (syncs && c->stitches) return ooc_sync_files(c->path, &c->stored);
  if (!c->is_rewritten) return !c->is_staged || transfer(c, "", &c->stored, true);
  if (!transfer(c, OOC_NEW, &c->wanted, true)) return false;
  /* The data is on the disk twice by now. In this order, the metadata names every data file that exists. */
  ooc_sync_directory(c->path);
  ooc_remove_files(c->path, "", &c->stored);
  c->wanted.has_working_copy = true;
  c->wanted.is_scratch = c->stored.is_scratch;
  ooc_copy_metadata(&c->stored, &c->wanted);
  if (!ooc_take_turn(c) || !ooc_write_metadata(c) || !ooc_rename_files(c->path, &c->stored)) return false;
  ooc_sync_directory(c->path);
  return true;
}
