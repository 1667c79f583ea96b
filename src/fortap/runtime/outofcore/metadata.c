/* NAME.metadata, and the names and sizes of the data files. The format is in docs/format.md. */
#include "outofcore.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { VERSION = 1, LARGEST = 64 << 20 };
const char *const ooc_layouts[] = {"global", "sections", "per_processor"};

static const char *byte_order(void) { return *(const char *)&(int){1} ? "little" : "big"; }

int64_t ooc_total_bytes(const ooc_metadata *metadata) {
  int64_t bytes = metadata->element_size;
  for (int d = 0; d < metadata->distribution.rank; d++) bytes *= metadata->distribution.extent[d];
  return bytes;
}

int64_t ooc_file_count(const ooc_metadata *metadata) {
  return metadata->layout == OOC_PER_PROCESSOR ? ooc_processor_count(&metadata->distribution) : 1;
}

/* Gives its size. `tag` sets the files of an unfinished layout apart. */
int64_t ooc_data_file(char *name, const char *path, const char *tag, const ooc_metadata *metadata, int64_t file) {
  name += sprintf(name, "%s%s", path, tag);
  if (metadata->layout != OOC_PER_PROCESSOR) return ooc_total_bytes(metadata);
  ooc_section section;
  ooc_section_of(&section, &metadata->distribution, file);
  for (int axis = 0; axis < metadata->distribution.axes; axis++) name += sprintf(name, ".%lld", (long long)section.coordinates[axis] + 1);
  return section.elements * metadata->element_size;
}

void ooc_copy_metadata(ooc_metadata *to, const ooc_metadata *from) {
  free(to->type.bytes);
  *to = *from;
  to->type = (fortap_text){0};
  fortap_text_add(&to->type, from->type.bytes ? from->type.bytes : "{}");
}

static void add_bounds(fortap_text *text, const char *before, const int64_t *lower, const int64_t *upper, const int64_t *extent, int rank) {
  fortap_text_add(text, before);
  for (int d = 0; d < rank; d++) fortap_text_list(text, d ? ", [" : "[[", (int64_t[]){lower[d], upper ? upper[d] : lower[d] + extent[d] - 1}, 2);
  fortap_text_add(text, "]");
}

static void add_sections(fortap_text *text, const ooc_metadata *metadata) {
  const ooc_distribution *distribution = &metadata->distribution;
  char name[OOC_NAME];
  for (int64_t processor = 0, offset = 0; processor < ooc_processor_count(distribution); processor++) {
    ooc_section section;
    ooc_section_of(&section, distribution, processor);
    for (int axis = 0; axis < distribution->axes; axis++) section.coordinates[axis]++;
    fortap_text_list(text, processor ? ",\n    {\"processor\": [" : "\n    {\"processor\": [", section.coordinates, distribution->axes);
    add_bounds(text, ", \"local_bounds\": ", section.lower, NULL, section.extent, distribution->rank);
    add_bounds(text, ", \"global_bounds\": ", section.first, section.last, NULL, distribution->rank);
    fortap_text_number(text, ", \"bytes\": ", section.elements * metadata->element_size);
    ooc_data_file(name, "", "", metadata, processor);
    if (metadata->layout == OOC_PER_PROCESSOR) fortap_text_quoted(text, ", \"file_suffix\": ", fortap_string_of(name));
    if (metadata->layout == OOC_SECTIONS) fortap_text_number(text, ", \"offset\": ", offset);
    fortap_text_add(text, "}");
    offset += section.elements * metadata->element_size;
  }
}

/* White space does not count, so the file may be laid out anew. */
static uint32_t crc_of(const char *from, const char *to) {
  static bool has_started;
  if (!has_started) fortap_crc32c_start(), has_started = true;
  uint32_t crc = 0;
  for (; from < to; from++)
    if (!strchr(" \t\r\n", *from)) crc = fortap_crc32c(crc, from, 1);
  return crc;
}

/* What changes while an array is open has a fixed width, so that it can be written in place. */
void ooc_spell_metadata(fortap_text *text, const ooc_metadata *metadata) {
  const ooc_distribution *distribution = &metadata->distribution;
  char line[512];
  fortap_text_number(text, "{\n  \"format\": \"fortap-array\",\n  \"version\": ", VERSION);
  fortap_text_add(text, ",\n  \"metadata_size\": ");
  size_t size_at = text->length;
  snprintf(line, sizeof line, "%10s,\n  \"state\": %8s,\n  \"working_copy\": %5s,\n  \"scratch\": %5s,\n  \"job\": \"%016llx\"", "",
           metadata->is_open ? "\"open\"" : "\"closed\"", metadata->has_working_copy ? "true" : "false", metadata->is_scratch ? "true" : "false",
           (unsigned long long)metadata->job);
  fortap_text_add(text, line);
  fortap_text_quoted(text, ",\n  \"ranks\": ", fortap_string_of(metadata->ranks));
  snprintf(line, sizeof line, ",\n  \"layout\": \"%s\",\n  \"order\": \"%s-major\",\n  \"byte_order\": \"%s\",\n  \"type\": ",
           ooc_layouts[metadata->layout], metadata->is_row_major ? "row" : "column", byte_order());
  fortap_text_add(text, line);
  fortap_text_add(text, metadata->type.bytes);
  add_bounds(text, ",\n  \"bounds\": ", distribution->lower, NULL, distribution->extent, distribution->rank);
  fortap_text_list(text, ",\n  \"processors\": [", distribution->grid, distribution->axes);
  int64_t pinned[OOC_RANK];
  for (int axis = 0; axis < distribution->axes; axis++) pinned[axis] = distribution->pinned[axis] + 1;
  fortap_text_list(text, ",\n  \"pinned\": [", pinned, distribution->axes);
  fortap_text_add(text, ",\n  \"distribution\": [");
  for (const ooc_spread *spread = distribution->spread; spread < distribution->spread + distribution->rank; spread++) {
    fortap_text_add(text, spread > distribution->spread ? ",\n    " : "\n    ");
    snprintf(line, sizeof line, "{\"format\": \"%s\", \"block\": %lld, \"axis\": %d, \"stride\": %lld, \"offset\": %lld}",
             spread->is_cyclic ? "CYCLIC" : "BLOCK", (long long)spread->block, spread->axis + 1, (long long)spread->stride, (long long)spread->offset);
    fortap_text_add(text, spread->axis < 0 ? "{\"format\": \"*\"}" : line);
  }
  fortap_text_add(text, "\n  ],\n  ");
  ooc_must(text->failed ? NULL : text);
  snprintf(line, sizeof line, "\"crc\": \"%08x\",\n  \"sections\": [", crc_of(strstr(text->bytes, "\"layout\""), text->bytes + text->length));
  fortap_text_add(text, line);
  add_sections(text, metadata);
  fortap_text_add(text, "\n  ]\n}\n");
  ooc_must(text->failed ? NULL : text);
  snprintf(line, sizeof line, "%10zu", text->length);
  memcpy(text->bytes + size_at, line, 10);
}

static bool has(const char *object, const char *key, const char *text) {
  const char *value = fortap_json_get(object, key);
  size_t length = strlen(text);
  return value && *value == '"' && strncmp(value + 1, text, length) == 0 && value[length + 1] == '"';
}

static int64_t number(const char *object, const char *key) { return fortap_json_integer(fortap_json_get(object, key), INT64_MIN); }

static bool is_true(const char *object, const char *key) {
  const char *value = fortap_json_get(object, key);
  return value && *value == 't';
}

static bool within(int64_t value, int64_t lowest, int64_t highest) { return lowest <= value && value <= highest; }

/* Gives how many there are; over OOC_RANK if too many. */
static int items_of(const char *list, const char **items) {
  int count = 0;
  for (fortap_json each = {.at = list}; list && *list == '[' && count <= OOC_RANK && fortap_json_next(&each); count++) items[count] = each.value;
  return count;
}

static bool read_distribution(ooc_distribution *to, const char *json, int64_t bytes) {
  const int64_t limit = INT64_C(1) << 48;
  const char *bounds[OOC_RANK + 1], *spreads[OOC_RANK + 1], *grid[OOC_RANK + 1], *pinned[OOC_RANK + 1], *pair[OOC_RANK + 1];
  to->rank = items_of(fortap_json_get(json, "bounds"), bounds);
  to->axes = items_of(fortap_json_get(json, "processors"), grid);
  if (!within(to->rank, 1, OOC_RANK) || items_of(fortap_json_get(json, "distribution"), spreads) != to->rank) return false;
  if (!within(to->axes, 1, OOC_RANK) || items_of(fortap_json_get(json, "pinned"), pinned) != to->axes) return false;
  unsigned unfollowed = 0;
  for (int64_t axis = 0, count = 1; axis < to->axes; axis++) {
    to->grid[axis] = fortap_json_integer(grid[axis], 0);
    if (!within(to->grid[axis], 1, OOC_MOST_PROCESSORS) || (count *= to->grid[axis]) > OOC_MOST_PROCESSORS) return false;
    if (!within(to->pinned[axis] = fortap_json_integer(pinned[axis], -1), 0, to->grid[axis])) return false;
    unfollowed |= (unsigned)(--to->pinned[axis] < 0) << axis;
  }
  for (int d = 0; d < to->rank; d++) {
    if (items_of(bounds[d], pair) != 2) return false;
    int64_t lower = fortap_json_integer(pair[0], INT64_MIN), upper = fortap_json_integer(pair[1], INT64_MIN), axis = number(spreads[d], "axis");
    if (!within(lower, -limit, limit) || !within(upper, lower - 1, lower + limit)) return false;
    to->lower[d] = lower;
    if (__builtin_mul_overflow(bytes, to->extent[d] = upper - lower + 1, &bytes) || bytes > limit << 8) return false;
    ooc_spread *spread = &to->spread[d];
    *spread = (ooc_spread){-1, false, 1, 1, 1, 0};
    if (has(spreads[d], "format", "*")) continue;
    if (!within(axis, 1, to->axes) || !(unfollowed >> --axis & 1)) return false;
    unfollowed ^= 1u << axis;
    *spread = (ooc_spread){(int)axis, has(spreads[d], "format", "CYCLIC"), to->grid[axis], number(spreads[d], "block"),
                           number(spreads[d], "stride"), number(spreads[d], "offset")};
    __int128 last = spread->offset + (__int128)spread->stride * (upper > lower ? upper - lower : 0);
    if (!within(spread->block, 1, limit) || !within(spread->offset, 0, limit) || !within(spread->stride, -limit, limit) || last < 0 || last > limit) return false;
  }
  return !unfollowed;
}

/* The keys before `layout` change in place, and have no checksum. */
static bool is_intact(const char *json) {
  const char *flags[] = {fortap_json_get(json, "working_copy"), fortap_json_get(json, "scratch")}, *from = strstr(json, "\"layout\"");
  for (int i = 0; i < 2; i++)
    if (!flags[i] || (strncmp(flags[i], "true", 4) && strncmp(flags[i], "false", 5))) return false;
  for (fortap_json keys = {.at = json}; from && fortap_json_next(&keys);)
    if (strncmp(keys.key, "\"crc\"", 5) == 0) return from < keys.key && strtoul(keys.value + 1, NULL, 16) == crc_of(from, keys.key);
  return fortap_json_get(json, "sections"); /* an earlier fortap wrote it */
}

static bool read_json(ooc_metadata *to, const char *json, const char *path) {
  if (!has(json, "format", "fortap-array") || !fortap_json_end(json)) return ooc_fail("%s.metadata is damaged, or is not fortap's", path);
  if (number(json, "version") != VERSION)
    return ooc_fail("%s.metadata has format version %lld, and this fortap reads %d. Upgrade fortap.", path, (long long)number(json, "version"), VERSION);
  if (!is_intact(json)) return ooc_fail("%s.metadata is damaged, or was edited. Restore it, or remove the `crc` of an edited file.", path);
  if (!has(json, "byte_order", byte_order())) return ooc_fail("%s has the other byte order. Rewrite it with `fortap convert`.", path);
  const char *type = fortap_json_get(json, "type"), *job = fortap_json_get(json, "job"), *ranks = fortap_json_get(json, "ranks");
  to->is_open = !has(json, "state", "closed");
  to->has_working_copy = is_true(json, "working_copy");
  to->is_scratch = is_true(json, "scratch");
  to->is_row_major = has(json, "order", "row-major");
  to->job = job ? strtoull(job + 1, NULL, 16) : 0;
  snprintf(to->ranks, sizeof to->ranks, "%.*s", ranks ? (int)strspn(ranks + 1, "-oc") : 0, ranks ? ranks + 1 : "");
  int layout = OOC_PER_PROCESSOR;
  while (layout >= 0 && !has(json, "layout", ooc_layouts[layout])) layout--;
  to->layout = (ooc_layout)layout;
  to->element_size = number(type, "size");
  if (layout < 0 || !within(to->element_size, 0, INT32_MAX) || !(to->is_row_major || has(json, "order", "column-major")) ||
      !read_distribution(&to->distribution, json, to->element_size))
    return ooc_fail("%s.metadata is damaged: its layout, type, bounds and distribution do not fit together", path);
  to->type.length = 0;
  fortap_text_bytes(&to->type, type, (size_t)(fortap_json_end(type) - type));
  return true;
}

bool ooc_read_metadata(ooc_metadata *metadata, int file, const char *path) {
  struct stat about;
  if (fstat(file, &about)) return ooc_fail("cannot read %s.metadata: %s", path, strerror(errno));
  if (about.st_size > LARGEST) return ooc_fail("%s.metadata is larger than %d MiB", path, LARGEST >> 20);
  char *text = ooc_must(calloc((size_t)about.st_size + 1, 1));
  bool done = pread(file, text, (size_t)about.st_size, 0) == about.st_size ? read_json(metadata, text + strcspn(text, "{"), path)
                                                                           : ooc_fail("cannot read %s.metadata: %s", path, strerror(errno));
  free(text);
  return done;
}

static bool same_value(const char *one, const char *other, const char *key) {
  const char *a = fortap_json_get(one, key), *b = fortap_json_get(other, key), *end = fortap_json_end(a);
  return a && b && end ? fortap_json_end(b) == b + (end - a) && memcmp(a, b, (size_t)(end - a)) == 0 : a == b;
}

/* By what the bytes mean: the names of components may differ. */
bool ooc_same_type(const char *one, const char *other) {
  /* In a record, NumPy can give a LOGICAL only as an integer. */
  bool is_flag = fortap_json_get(one, "offset") && has(one, "type", "logical") && has(other, "type", "integer");
  if (!(is_flag || same_value(one, other, "type")) || !same_value(one, other, "size") || !same_value(one, other, "offset")) return false;
  fortap_json a = {.at = fortap_json_get(one, "components")}, b = {.at = fortap_json_get(other, "components")};
  for (bool more = a.at && b.at; more;) {
    if ((more = fortap_json_next(&a)) != fortap_json_next(&b)) return false;
    if (more && (fortap_json_get(a.value, "components") || !ooc_same_type(a.value, b.value))) return false;
  }
  return true;
}

const char *ooc_type_text(const char *type, char *buffer, size_t size) {
  fortap_text name = {0};
  snprintf(buffer, size, "%s of %lld bytes", fortap_json_string(fortap_json_get(type, "type"), &name).bytes, (long long)number(type, "size"));
  free(name.bytes);
  return buffer;
}
