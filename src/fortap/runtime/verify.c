/* Compares a replay's outputs with the captured ones: bit for bit, or reals within FORTAP_RTOL.
   It follows the rule of fortap/replay/judging.py. Its findings go to the file FORTAP_FINDINGS,
   since what the routine prints is compared too. */
#include "unset.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK = 64 << 10 };
enum { SET, UNTOUCHED, FROM_ENTRY, NEVER_SET, FROM_UNSET, ERRATIC, PASSED }; /* as in compare/survey.py */
enum { EQUAL, DIFFERENT, CANNOT_TELL };

static fortap_script *script;
static FILE *findings;
static double tolerance;
static long long compared, found[3];

void fortap_verify_begin(fortap_script *outputs) {
  const char *given = getenv("FORTAP_RTOL"), *path = getenv("FORTAP_FINDINGS");
  script = outputs;
  tolerance = given ? strtod(given, NULL) : 0;
  if (!path || !(findings = fopen(path, "a"))) findings = stdout;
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

static void report(int status, const char *name, const char *what) {
  fprintf(findings, "%d %s: %s\n", status, name, what);
  found[status]++;
}

void fortap_verify_finding(fortap_string name, const char *what, bool is_certain) {
  const fortap_entry *entry = script ? fortap_script_find(script, name) : NULL;
  if (script && !(entry && strcmp(entry->action, "skip") == 0)) report(is_certain ? DIFFERENT : CANNOT_TELL, name.bytes, what);
}

/* A run with fills shows whether the code still sets what the captured code did. */
static int judged(const fortap_entry *entry, int place, const char *expected, const char *actual, size_t size) {
  bool has_fills = fortap_fill_byte > 0;
  if (place == NEVER_SET) return fortap_fill_byte >= 0 && !is_filled(actual, strstr(entry->type, "x87") ? 10 : size, fortap_fill_byte) ? CANNOT_TELL : EQUAL;
  if (place == FROM_UNSET) return CANNOT_TELL;
  if (place == PASSED || (has_fills && place != SET) || agree(entry->type, expected, actual, size)) return EQUAL;
  return place == ERRATIC ? CANNOT_TELL : DIFFERENT;
}

/* The DELTA of an output is 1 past where the data file has its places; 0 if all are SET. */
static void compare(const fortap_entry *entry, const fortap_member *member) {
  static _Alignas(16) char expected[CHUNK], actual[CHUNK], places[CHUNK];
  fortap_stream stream;
  uint32_t crc = 0;
  size_t counts[3] = {0}, first = 0;
  char values[64] = "", what[200];
  bool whole = true;
  size_t size = strstr(entry->type, "complex") ? (size_t)entry->size / 2 : (size_t)entry->size;
  if (size > CHUNK || size == 0) size = 1;
  fortap_stream_of(&stream, &member->array);
  for (size_t done = 0, length, step = CHUNK / size * size; whole && done < stream.size; done += length) {
    length = stream.size - done < step ? stream.size - done : step;
    size_t from = done / (size_t)entry->size, count = (done + length - 1) / (size_t)entry->size + 1 - from;
    whole = fortap_entry_read(script, entry, done, length, expected, &crc);
    if (entry->delta) whole &= pread(script->data, places, count, (off_t)((size_t)entry->delta - 1 + from)) == (ssize_t)count;
    fortap_stream_copy(&stream, done, length, actual);
    if (!entry->delta && memcmp(expected, actual, length) == 0) continue;
    for (size_t at = 0; at < length; at += size) {
      int place = entry->delta ? places[(done + at) / (size_t)entry->size - from] : SET;
      int status = judged(entry, place, expected + at, actual + at, size);
      if (counts[status]++ || status != DIFFERENT) continue;
      first = (done + at) / size + 1;
      if (strcmp(entry->type, "real") == 0 && (size == 4 || size == 8))
        snprintf(values, sizeof values, ": %.17g against %.17g", real_at(expected + at, size), real_at(actual + at, size));
    }
  }
  snprintf(what, sizeof what, "%zu of %zu values differ%s, first number %zu%s", counts[DIFFERENT], stream.size / size,
           fortap_fill_byte > 0 ? " once unset memory holds other bytes" : "", first, values);
  if (!whole || crc != entry->crc) report(CANNOT_TELL, entry->name, "the captured data is damaged");
  else if (counts[DIFFERENT]) report(DIFFERENT, entry->name, what);
  else if (counts[CANNOT_TELL]) report(CANNOT_TELL, entry->name, "the captured values come from unset memory, or do not repeat");
  compared++;
}

void fortap_verify_member(const fortap_member *member) {
  fortap_entry *entry = fortap_script_find(script, member->name);
  if (!entry) { /* a mode, or a pointer's former target, is recorded only if it has changed */
    bool is_effect = memchr(member->name.bytes, '@', member->name.length) && !member->object && !member->reason.length;
    if (is_effect && !memchr(member->name.bytes, '%', member->name.length)) report(DIFFERENT, member->name.bytes, "the routine now changes it");
    return;
  }
  entry->placed_in = 1;
  entry->address = member->reason.length ? NULL : member->array.address;
  if (strcmp(entry->action, "skip") == 0) return;
  if (strcmp(entry->action, "none") == 0) {
    bool is_wild = fortap_fill_byte > 0 && fortap_string_is(member->reason, "unreadable");
    if (!member->reason.length || is_wild) report(DIFFERENT, entry->name, is_wild ? "is now left unset" : "has data, but had none in the capture");
    compared++;
    return;
  }
  if (fortap_has_word(member->traits, "argument") && member->array.rank == entry->rank) /* its bounds are its own affair */
    memcpy(entry->lower, member->array.lower, (size_t)entry->rank * sizeof *entry->lower);
  if (!fortap_entry_fits(entry, member)) {
    report(DIFFERENT, entry->name, "has another type or other bounds, or no data");
  } else if (!member->object) {
    compare(entry, member);
  }
}

/* The ANCHOR of an output is the first that started at the same place, with the same type. */
static void compare_targets(void) {
  fortap_table anchors = {0};
  for (const fortap_entry *entry = script->entries; entry < script->entries + script->count; entry++) {
    if (entry->anchor < 0 || !entry->address) continue;
    const char *shared = script->entries[entry->anchor].address;
    fortap_slot *slot = fortap_table_insert(&anchors, fortap_key((uintptr_t)entry->address, fortap_string_key(fortap_string_of(entry->type))));
    if (slot && !slot->number) slot->number = (uint64_t)entry->anchor + 1;
    if ((shared && shared != entry->address) || (slot && slot->number != (uint64_t)entry->anchor + 1))
      report(DIFFERENT, entry->name, "shares its memory with other data than in the capture");
  }
  free(anchors.slots);
}

int fortap_verify_end(void) {
  compare_targets();
  for (const fortap_entry *entry = script->entries; entry < script->entries + script->count; entry++)
    if (!entry->placed_in && !entry->stable) report(DIFFERENT, entry->name, "the routine no longer sets it");
  fprintf(findings, "compared %lld\n", compared);
  fflush(findings);
  return found[DIFFERENT] ? DIFFERENT : found[CANNOT_TELL] ? CANNOT_TELL : EQUAL;
}
