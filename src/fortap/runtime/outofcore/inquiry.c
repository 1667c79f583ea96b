/* What the module fortap_arrays asks, about an open unit or about a file by its name. */
#include "outofcore.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  int64_t exists, is_clean, is_row_major, rank, axes, element_size, processor, offset, bytes;
  int64_t lower[OOC_RANK], extent[OOC_RANK], grid[OOC_RANK], format[OOC_RANK], block[OOC_RANK];
  int64_t coordinates[OOC_RANK], local_lower[OOC_RANK], local_extent[OOC_RANK], first[OOC_RANK], last[OOC_RANK];
  char type[32], layout[32], file[4224];
} answer;

typedef struct {
  const ooc_metadata *metadata; /* NULL: there is no such array */
  const ooc_distribution *distribution;
  const char *path;
} subject;

static _Noreturn void refuse(void) {
  ooc_unlock();
  ooc_stop(NULL);
}

/* Takes the lock. With no name it is the unit's array, as this program sees it. */
static subject subject_of(int64_t unit, const char *name, bool must_exist) {
  static ooc_metadata read;
  ooc_lock();
  if (!*name) {
    ooc_connection *c = ooc_connection_on(unit);
    if (!c) ooc_fail("no out-of-core array is open on unit %lld", (long long)unit), refuse();
    if (c->is_new && c->lock < 0 && !c->is_local) ooc_fail("%s has no array yet to inquire about", c->path), refuse();
    c->was_asked = true;
    return (subject){&c->stored, c->is_local ? &c->local : &c->stored.distribution, c->path};
  }
  char path[OOC_NAME];
  snprintf(path, sizeof path, "%.4000s.metadata", name);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0 && must_exist) ooc_fail("there is no array %s: %s is missing", name, path), refuse();
  if (file >= 0 && !ooc_read_metadata(&read, file, name)) refuse();
  if (file >= 0) close(file);
  return (subject){file < 0 ? NULL : &read, &read.distribution, name};
}

/* A negative number stands for this rank. */
static void find_section(ooc_section *section, subject of, int64_t *processor) {
  int64_t count = ooc_processor_count(of.distribution);
  if (*processor < 0) *processor = ooc_job()->rank;
  if (*processor >= count) ooc_fail("%s has no processor %lld: they go from 0 to %lld", of.path, (long long)*processor, (long long)count - 1), refuse();
  ooc_section_of(section, of.distribution, *processor);
}

static void describe_section(answer *to, subject of) {
  ooc_section section, earlier;
  find_section(&section, of, &to->processor);
  memcpy(to->coordinates, section.coordinates, sizeof to->coordinates);
  memcpy(to->local_lower, section.lower, sizeof to->local_lower);
  memcpy(to->local_extent, section.extent, sizeof to->local_extent);
  memcpy(to->first, section.first, sizeof to->first);
  memcpy(to->last, section.last, sizeof to->last);
  to->bytes = section.elements * to->element_size;
  if (of.metadata->layout == OOC_GLOBAL || !ooc_same_owners(of.distribution, &of.metadata->distribution)) return;
  ooc_data_file(to->file, of.path, "", of.metadata, to->processor);
  for (int64_t i = 0; i < to->processor && of.metadata->layout == OOC_SECTIONS; i++)
    ooc_section_of(&earlier, of.distribution, i), to->offset += earlier.elements * to->element_size;
}

void fortap_ooc_inquire(int64_t unit, const char *name, bool of_section, int64_t processor, answer *to) {
  subject of = subject_of(unit, name, of_section);
  *to = (answer){.exists = of.metadata != NULL, .processor = processor};
  if (of.metadata) {
    const ooc_distribution *distribution = of.distribution;
    fortap_text type = {0};
    to->is_clean = !of.metadata->is_open, to->is_row_major = of.metadata->is_row_major, to->element_size = of.metadata->element_size;
    to->rank = distribution->rank, to->axes = distribution->axes;
    memcpy(to->lower, distribution->lower, sizeof to->lower);
    memcpy(to->extent, distribution->extent, sizeof to->extent);
    memcpy(to->grid, distribution->grid, sizeof to->grid);
    for (int d = 0; d < distribution->rank; d++) {
      to->format[d] = distribution->spread[d].axis < 0 ? 0 : 1 + distribution->spread[d].is_cyclic;
      to->block[d] = distribution->spread[d].block;
    }
    snprintf(to->type, sizeof to->type, "%s", fortap_json_string(fortap_json_get(of.metadata->type.bytes, "type"), &type).bytes);
    snprintf(to->layout, sizeof to->layout, "%s", ooc_layouts[of.metadata->layout]);
    free(type.bytes);
    if (of_section) describe_section(to, of);
  }
  ooc_unlock();
}

int64_t fortap_ooc_global_index(int64_t unit, const char *name, int64_t dimension, int64_t local, int64_t processor) {
  subject of = subject_of(unit, name, true);
  ooc_section section;
  find_section(&section, of, &processor);
  int64_t d = dimension - 1;
  if (d < 0 || d >= of.distribution->rank || local < section.lower[d] || local - section.lower[d] >= section.extent[d])
    ooc_fail("processor %lld of %s has no index %lld in dimension %lld", (long long)processor, of.path, (long long)local, (long long)dimension), refuse();
  int64_t index = of.distribution->lower[d] + ooc_global_index(&of.distribution->spread[d], section.owner[d], local - section.lower[d], of.distribution->extent[d]);
  ooc_unlock();
  return index;
}

int64_t fortap_ooc_owner(int64_t unit, const char *name, int64_t rank, const int64_t *index) {
  subject of = subject_of(unit, name, true);
  const ooc_distribution *distribution = of.distribution;
  int64_t from_zero[OOC_RANK];
  for (int d = 0; d < distribution->rank; d++)
    if (rank != distribution->rank || (from_zero[d] = index[d] - distribution->lower[d]) < 0 || from_zero[d] >= distribution->extent[d])
      ooc_fail("%s has no element with that index", of.path), refuse();
  int64_t processor = ooc_processor_of(distribution, from_zero);
  ooc_unlock();
  return processor;
}
