/* Selections of calls and ranks: "all", or items FIRST[-[LAST]][:STEP] between commas. */
#include "fortap.h"

#include <stdlib.h>
#include <string.h>

static bool take(const char **text, char wanted) {
  *text += strspn(*text, " ");
  return **text == wanted && ++*text;
}

static bool take_number(const char **text, int64_t *number) {
  *text += strspn(*text, " ");
  size_t digits = strspn(*text, "0123456789");
  if (digits == 0 || digits > 18) return false;
  for (*number = 0; digits--; ++*text) *number = 10 * *number + (**text - '0');
  return true;
}

bool fortap_ranges_parse(fortap_ranges *ranges, const char *text, int64_t lowest) {
  *ranges = (fortap_ranges){malloc((strlen(text) / 2 + 1) * sizeof(fortap_range)), 0, INT64_MAX, 0};
  if (!ranges->items) return false;
  if (strcmp(text, "all") == 0) text = lowest ? "1-" : "0-";
  do {
    fortap_range range = {0, INT64_MAX, 1};
    if (!take_number(&text, &range.first)) return false;
    if (take(&text, '-')) {
      take_number(&text, &range.last);
      if (take(&text, ':') && !take_number(&text, &range.step)) return false;
    } else {
      range.last = range.first;
    }
    if (range.first < lowest || range.last < range.first || range.step < 1) return false;
    ranges->items[ranges->count++] = range;
    if (range.first < ranges->first) ranges->first = range.first;
    if (range.last > ranges->last) ranges->last = range.last;
  } while (take(&text, ','));
  return *text == '\0';
}

bool fortap_ranges_hold(const fortap_ranges *ranges, int64_t number) {
  for (const fortap_range *range = ranges->items; range < ranges->items + ranges->count; range++)
    if (range->first <= number && number <= range->last &&
        (range->step == 1 || (number - range->first) % range->step == 0))
      return true;
  return false;
}
