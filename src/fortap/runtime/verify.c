/* Compares a replay's outputs with the captured ones: bit for bit, or reals within FORTAP_RTOL. */
#include "fortap.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 64 << 10 };

static fortap_script *script;
static double tolerance;
static long long compared, different;

void fortap_verify_begin(fortap_script *outputs) {
  const char *given = getenv("FORTAP_RTOL");
  script = outputs;
  tolerance = given ? strtod(given, NULL) : 0;
}

bool fortap_verifying(void) { return script != NULL; }

static double real_at(const char *bytes, size_t size) {
  float narrow;
  double wide;
  if (size == sizeof wide) return *(double *)memcpy(&wide, bytes, size);
  return *(float *)memcpy(&narrow, bytes, size);
}

static bool agree(const char *type, const char *a, const char *b, size_t size) {
  if (memcmp(a, b, strstr(type, "x87") ? 10 : size) == 0) return true;
  if (tolerance <= 0 || (strcmp(type, "real") && strcmp(type, "complex")) || (size != 4 && size != 8)) return false;
  double x = real_at(a, size), y = real_at(b, size);
  if (!__builtin_isfinite(x) || !__builtin_isfinite(y)) return false;
  return (x > y ? x - y : y - x) <= tolerance * (x < 0 ? -x : x);
}

static bool is_filled(const char *bytes, size_t size, int fill) {
  size_t same = 0;
  while (same < size && (unsigned char)bytes[same] == fill) same++;
  return same == size;
}

static void report(const char *name, const char *what) {
  printf("  %s: %s\n", name, what);
  different++;
}

/* The DELTA of an output is how many of its bytes the captured code leaves unset. */
static void compare(const fortap_entry *entry, const fortap_member *member) {
  static _Alignas(16) char expected[CHUNK], actual[CHUNK];
  fortap_stream stream;
  uint32_t crc = 0;
  size_t count = 0, unset = 0, first = 0;
  char values[64] = "", what[160];
  bool whole = true;
  int fill = entry->delta ? fortap_replay_fill() : -1;
  size_t size = strstr(entry->type, "complex") ? (size_t)entry->size / 2 : (size_t)entry->size;
  if (size > CHUNK || size == 0) size = 1;
  fortap_stream_of(&stream, &member->array);
  for (size_t done = 0, length, step = CHUNK / size * size; whole && done < stream.size; done += length) {
    length = stream.size - done < step ? stream.size - done : step;
    whole = fortap_entry_read(script, entry, done, length, expected, &crc);
    fortap_stream_copy(&stream, done, length, actual);
    if (memcmp(expected, actual, length) == 0) continue;
    for (size_t at = 0; at < length; at += size) {
      if (agree(entry->type, expected + at, actual + at, size)) continue;
      if (is_filled(actual + at, size, fill) && (unset += size) <= (size_t)entry->delta) continue;
      if (count++) continue;
      first = (done + at) / size + 1;
      if (strcmp(entry->type, "real") == 0 && (size == 4 || size == 8))
        snprintf(values, sizeof values, ": %.17g against %.17g", real_at(expected + at, size), real_at(actual + at, size));
    }
  }
  snprintf(what, sizeof what, "%zu of %zu values differ, first number %zu%s", count, stream.size / size, first, values);
  if (!whole || crc != entry->crc) report(entry->name, "the captured data is damaged");
  else if (count) report(entry->name, what);
  compared++;
}

void fortap_verify_member(const fortap_member *member) {
  fortap_entry *entry = fortap_script_find(script, member->name);
  if (!entry) return;
  entry->placed_in = 1;
  if (strcmp(entry->action, "skip") == 0) return;
  if (strcmp(entry->action, "none") == 0) {
    if (!member->reason.length) report(entry->name, "has data, but had none in the capture");
  } else if (!fortap_entry_fits(entry, member)) {
    report(entry->name, "has another type or other bounds, or no data");
  } else if (!member->object) {
    compare(entry, member);
  }
}

bool fortap_verify_end(void) {
  for (const fortap_entry *entry = script->entries; entry < script->entries + script->count; entry++)
    if (!entry->placed_in && !entry->stable) report(entry->name, "the routine no longer sets it");
  if (different) printf("different: %lld field%s\n", different, different == 1 ? "" : "s");
  else printf("equal: %lld field%s\n", compared, compared == 1 ? "" : "s");
  return !different;
}
