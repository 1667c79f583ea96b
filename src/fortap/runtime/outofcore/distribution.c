/* Which processor has which elements. outofcore/files/distribution.py does the same for Python. */
#include "outofcore.h"

#include <stdlib.h>
#include <string.h>

enum { NOT_DISTRIBUTED, BLOCK, CYCLIC };
typedef __int128 wide;

/* The sum of (step*i + start)/modulus for i below count, with none of them negative. */
static wide sum_of_floors(wide count, wide modulus, wide step, wide start) {
  for (wide sum = 0;;) {
    sum += step / modulus * (count * (count - 1) / 2) + start / modulus * count;
    wide top = step % modulus * count + start % modulus, next = step % modulus;
    if (top < modulus) return sum;
    count = top / modulus, start = top % modulus, step = modulus, modulus = next;
  }
}

int64_t ooc_owner(const ooc_spread *spread, int64_t index) { return (spread->stride * index + spread->offset) / spread->block % spread->count; }

int64_t ooc_owned_before(const ooc_spread *spread, int64_t owner, int64_t index) {
  if (spread->count == 1) return index;
  int64_t block = spread->block, cycle = block * spread->count, start = spread->offset % cycle + cycle - owner * block;
  if (spread->stride == 1) {
    int64_t end = start + index;
    return (end / cycle - start / cycle) * block + (end % cycle < block ? end % cycle : block) - (start % cycle < block ? start % cycle : block);
  }
  int64_t step = (spread->stride % cycle + cycle) % cycle;
  return (int64_t)(sum_of_floors(index, cycle, step, start) - sum_of_floors(index, cycle, step, start - block));
}

int64_t ooc_global_index(const ooc_spread *spread, int64_t owner, int64_t local, int64_t extent) {
  int64_t low = 0;
  for (int64_t high = extent; low < high;) {
    int64_t middle = low + (high - low) / 2;
    if (ooc_owned_before(spread, owner, middle + 1) > local) high = middle;
    else low = middle + 1;
  }
  return low;
}

int64_t ooc_processor_count(const ooc_distribution *distribution) {
  int64_t count = 1;
  for (int axis = 0; axis < distribution->axes; axis++) count *= distribution->grid[axis];
  return count;
}

void ooc_coordinates(const ooc_distribution *distribution, int64_t processor, int64_t *coordinates) {
  for (int axis = 0; axis < distribution->axes; processor /= distribution->grid[axis++]) coordinates[axis] = processor % distribution->grid[axis];
}

int64_t ooc_processor_of(const ooc_distribution *distribution, const int64_t *index) {
  int64_t coordinates[OOC_RANK], processor = 0;
  memcpy(coordinates, distribution->pinned, sizeof coordinates);
  for (int d = 0; d < distribution->rank; d++)
    if (distribution->spread[d].axis >= 0) coordinates[distribution->spread[d].axis] = ooc_owner(&distribution->spread[d], index[d]);
  for (int axis = distribution->axes - 1; axis >= 0; axis--) processor = processor * distribution->grid[axis] + coordinates[axis];
  return processor;
}

/* Where its elements are adjacent, a section keeps their indexes. Otherwise it counts from 1. */
void ooc_section_of(ooc_section *section, const ooc_distribution *distribution, int64_t processor) {
  bool has_data = true;
  ooc_coordinates(distribution, processor, section->coordinates);
  for (int axis = 0; axis < distribution->axes; axis++)
    has_data &= distribution->pinned[axis] < 0 || distribution->pinned[axis] == section->coordinates[axis];
  section->elements = 1;
  for (int d = 0; d < distribution->rank; d++) {
    const ooc_spread *spread = &distribution->spread[d];
    int64_t owner = section->owner[d] = spread->axis < 0 ? 0 : section->coordinates[spread->axis], whole = distribution->extent[d];
    int64_t count = section->extent[d] = has_data ? ooc_owned_before(spread, owner, whole) : 0;
    section->elements *= count;
    section->first[d] = count ? distribution->lower[d] + ooc_global_index(spread, owner, 0, whole) : 1;
    section->last[d] = count ? distribution->lower[d] + ooc_global_index(spread, owner, count - 1, whole) : 0;
    section->lower[d] = spread->is_cyclic ? 1 : section->first[d];
  }
}

bool ooc_same_owners(const ooc_distribution *one, const ooc_distribution *other) {
  bool same = one->axes == other->axes;
  for (int axis = 0; same && axis < one->axes; axis++) same = one->grid[axis] == other->grid[axis] && one->pinned[axis] == other->pinned[axis];
  for (int d = 0; same && d < one->rank; d++) {
    const ooc_spread *a = &one->spread[d], *b = &other->spread[d];
    same = a->axis == b->axis && a->block == b->block && a->stride == b->stride && a->offset == b->offset;
  }
  return same;
}

/* Factors that do not rise, with the largest as small as can be, and then the smallest as large. */
static bool most_square(int64_t count, int axes, int64_t largest, int64_t *grid) {
  if (axes == 1) return (*grid = count) <= largest;
  for (*grid = 1; *grid <= largest && *grid <= count; ++*grid)
    if (count % *grid == 0 && most_square(count / *grid, axes - 1, *grid, grid + 1)) return true;
  return false;
}

/* FORTAP_PROCESSORS is a number, or a grid such as 4x2. Gives how many numbers it has. */
static int given_grid(int64_t *grid) {
  const char *text = getenv("FORTAP_PROCESSORS");
  char *end = (char *)text;
  int axes = 0;
  *grid = ooc_job()->size > 0 ? ooc_job()->size : 1;
  for (int64_t count = 1; text && *text;) {
    grid[axes] = strtoll(end, &end, 10);
    bool fits = grid[axes] >= 1 && grid[axes] <= OOC_MOST_PROCESSORS && (count *= grid[axes++]) <= OOC_MOST_PROCESSORS;
    if (fits && !*end) return axes;
    if (!fits || *end++ != 'x' || axes == OOC_RANK) {
      ooc_fail("cannot read FORTAP_PROCESSORS=%s. Give a number up to %d, or a grid such as 4x2.", text, OOC_MOST_PROCESSORS);
      ooc_stop(NULL);
    }
  }
  return 1;
}

int64_t ooc_default_processors(void) {
  ooc_distribution given;
  given.axes = given_grid(given.grid);
  return ooc_processor_count(&given);
}

static bool choose_grid(ooc_distribution *to, const ooc_array *array, int axes) {
  to->axes = axes ? axes : 1;
  to->grid[0] = 1;
  if (axes && array->axes) memcpy(to->grid, array->grid, sizeof to->grid);
  else if (axes && (given_grid(to->grid) != axes)) most_square(ooc_default_processors(), axes, INT64_MAX, to->grid);
  int64_t count = 1;
  for (int axis = 0; axis < to->axes; axis++) {
    to->pinned[axis] = 0;
    if (to->grid[axis] < 1 || to->grid[axis] > OOC_MOST_PROCESSORS || (count *= to->grid[axis]) > OOC_MOST_PROCESSORS)
      return ooc_fail("the processors of %s (%s) must number from 1 to %d", array->name, array->where, OOC_MOST_PROCESSORS);
  }
  return true;
}

/* For a distribution that has its rank and bounds. */
bool ooc_distribute(ooc_distribution *to, const ooc_array *array) {
  const int64_t limit = INT64_C(1) << 48;
  int axes = 0, axis = 0;
  for (int t = 0; t < array->template_rank; t++) axes += array->template[t].format != NOT_DISTRIBUTED;
  if (!choose_grid(to, array, axes)) return false;
  for (int d = 0; d < to->rank; d++) to->spread[d] = (ooc_spread){-1, false, 1, 1, 1, 0};
  for (const ooc_directed *t = array->template; t < array->template + array->template_rank; t++) {
    int d = (int)t->dimension - 1;
    int64_t lower = t->has_bounds ? t->lower : to->lower[d], size = t->has_bounds ? t->upper - lower + 1 : to->extent[d];
    int64_t stride = !t->has_bounds ? 1 : d < 0 ? 0 : t->stride, count = d < 0 ? 1 : to->extent[d];
    wide first = t->has_bounds ? (wide)t->offset + (d < 0 || t->is_relative ? 0 : (wide)stride * to->lower[d]) - lower : 0;
    wide last = first + (wide)stride * (count - 1);
    if (count && (size > limit || first < 0 || last < 0 || first >= size || last >= size || (d >= 0 && !stride)))
      return ooc_fail("%s (%s) is aligned with elements that dimension %d of its template, (%lld:%lld), does not have", array->name,
                      array->where, (int)(t - array->template) + 1, (long long)lower, (long long)(lower + size - 1));
    if (t->format == NOT_DISTRIBUTED) continue;
    int64_t processors = to->grid[axis], least = size > 0 ? (size + processors - 1) / processors : 1;
    int64_t block = t->has_block ? t->block : t->format == BLOCK ? least : 1;
    if (block < (t->format == BLOCK ? least : 1) || block > limit)
      return ooc_fail("%s(%lld) cannot distribute the %lld elements of %s (%s) over %lld processors", t->format == BLOCK ? "BLOCK" : "CYCLIC",
                      (long long)block, (long long)size, array->name, array->where, (long long)processors);
    ooc_spread spread = {axis, t->format == CYCLIC, processors, block, count > 1 ? stride : 1, count ? (int64_t)first : 0};
    to->pinned[axis++] = d < 0 ? ooc_owner(&spread, 0) : -1;
    if (d >= 0) to->spread[d] = spread;
  }
  return true;
}
