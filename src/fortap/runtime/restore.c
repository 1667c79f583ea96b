/* Gives each member the storage and the bytes that it had in the capture.
   A pointer into something else needs that to be in place first. If it is not, the pointer
   makes do for now, and the whole walk is repeated until nothing has moved. */
#include "unset.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CHUNK = 512 << 10, MOST_ROUNDS = 100, FENCE = 256 << 20, MARGIN = 16 << 10 };

int64_t fortap_restoration;
const fortap_plan_t *fortap_replayed_plan;
static fortap_script *script;
static uint64_t noise;
static bool spares_exact; /* scalars, and round numbers such as 1 and 0.25 */
static bool unsettled;
static bool refilling; /* what is in place may have been changed since */
static int rounds;

static fortap_entry *pending; /* of the allocatable or pointer in hand */
static bool accepted, in_the_way, last_attempt;

static bool is(const fortap_entry *entry, const char *action) { return strcmp(entry->action, action) == 0; }

/* Some code has acted by the time of the first savepoint, and no output would show an edit to it. */
static void check_prelude(void) {
  const fortap_entry *entry = fortap_script_find(script, fortap_string_of("prelude@entry"));
  const char *captured = entry ? strchr(entry->type, '=') : NULL;
  const char *code = fortap_replayed_plan->prelude ? fortap_replayed_plan->prelude : "";
  char *what = fortap_plan_value(fortap_replayed_plan, ";prelude=");
  fortap_text text = {0};
  if (what && strcmp(code, captured ? captured + 1 : "")) {
    fortap_text_add(&text, *what ? what : "a final procedure or an initial target");
    fortap_text_add(&text, " is not as it was captured, and acts before the first savepoint; capture again, or replay the caller");
    fortap_replay_problem("obstacle", (fortap_string){text.bytes, text.length});
  }
  free(what);
  fortap_replay_check();
}

void fortap_restore_begin(fortap_script *inputs, int64_t noise_seed) {
  script = inputs;
  noise = (uint64_t)noise_seed;
  spares_exact = noise_seed < 0;
  fortap_restoration++;
  fortap_replayed_plan = fortap_replay_plan();
  fortap_restore_modes(inputs, fortap_replayed_plan);
  if (fortap_restoration == 1) check_prelude();
}

void fortap_restore_refill(void) { refilling = true; }

bool fortap_restore_again(void) {
  bool again = unsettled;
  unsettled = false;
  refilling &= again;
  rounds = again ? rounds + 1 : 0;
  if (rounds > MOST_ROUNDS) fortap_replay_problem("tangled", fortap_string_of("pointers"));
  fortap_replay_check();
  return again;
}

/* Moves each normal number one step up or down, or leaves it. */
#define PERTURB(word, exponent)                                                            \
  for (size_t at = 0; at < length; at += sizeof(word)) {                                   \
    word bits, low_digits = ((exponent & -exponent) >> 8) - 1;                             \
    memcpy(&bits, bytes + at, sizeof bits);                                                \
    word moved = (word)(bits + (noise = fortap_key(noise, 1)) % 3 - 1);                    \
    bool normal = (bits & exponent) && (bits & exponent) != exponent;                      \
    if (normal && (moved & exponent) != exponent && (!spares_exact || bits & low_digits))  \
      memcpy(bytes + at, &moved, sizeof bits);                                             \
  }

static void perturb(const fortap_entry *entry, char *bytes, size_t length) {
  int64_t size = strcmp(entry->type, "real") == 0 ? entry->size : strcmp(entry->type, "complex") == 0 ? entry->size / 2 : 0;
  if (spares_exact && !entry->rank) return;
  if (size == 4) PERTURB(uint32_t, UINT32_C(0x7f800000))
  if (size == 8) PERTURB(uint64_t, UINT64_C(0x7ff0000000000000))
}

static bool fill_part(const fortap_entry *entry, const fortap_stream *stream, size_t from, size_t until, uint32_t *crc) {
  static char buffer[CHUNK];
  for (size_t done = from, length; done < until; done += length) {
    char *to = stream->rank ? buffer : (char *)stream->address + done;
    length = until - done < CHUNK ? until - done : CHUNK;
    if (!fortap_entry_read(script, entry, done, length, to, crc)) return false;
    if (noise) perturb(entry, to, length);
    if (stream->rank) fortap_stream_fill(stream, done, length, buffer);
  }
  return true;
}

static void fill_together(const fortap_batch *batch) {
  uint32_t crcs[FORTAP_MOST_TOGETHER] = {0};
  bool whole = true;
  for (size_t step = 1; step <= batch->steps; step++)
    for (int i = 0; i < batch->count; i++) {
      const fortap_entry *entry = fortap_script_find(script, batch->members[i].name);
      size_t size = batch->streams[i].size, part = size / batch->steps / 16 * 16; /* whole numbers */
      whole &= fill_part(entry, &batch->streams[i], part * (step - 1), step < batch->steps ? part * step : size, &crcs[i]);
      if (step == batch->steps && (!whole || crcs[i] != entry->crc)) fortap_replay_problem("damaged", batch->members[i].name);
    }
}

static void fill(const fortap_entry *entry, const fortap_member *member) {
  fortap_stream stream;
  uint32_t crc = 0;
  fortap_stream_of(&stream, &member->array);
  if (entry->fill) fortap_fill_field(entry, &stream);
  if (entry->fill || fortap_batch_join(member, &stream, fill_together)) return;
  if (!fill_part(entry, &stream, 0, stream.size, &crc) || crc != entry->crc) fortap_replay_problem("damaged", member->name);
}

static bool is_placed(const fortap_entry *entry) { return entry->placed_in == fortap_restoration; }

static void place_only(fortap_entry *entry, const fortap_member *member) {
  entry->address = member->array.address;
  entry->size_now = (int64_t)member->array.element_size;
  entry->placed_in = fortap_restoration;
}

static const char *place(fortap_entry *entry, const fortap_member *member) {
  bool moved = entry->address != member->array.address;
  if (is_placed(entry) && moved && entry->is_anchor) unsettled = true;
  if (!member->object && (moved || refilling || !is_placed(entry))) fill(entry, member);
  place_only(entry, member);
  return *entry->children == '-' ? NULL : entry->children;
}

/* Offsets into an object hold only while its type has the layout that it had. */
static bool layout_holds(const fortap_entry *entry, const fortap_member *member) {
  int64_t size = (int64_t)member->array.element_size;
  const fortap_entry *anchor = entry->anchor < 0 ? NULL : &script->entries[entry->anchor];
  if (!anchor || !fortap_pointing) return true;
  if (!is_placed(anchor)) return size <= entry->size;
  if (!entry->rank && !entry->delta && !is(anchor, "memory")) return true;
  return size == entry->size && anchor->size_now == anchor->size;
}

/* Restoring a variable that still had its initial value would hide an edit to that value. The
   program's file shows such an edit in static data. Elsewhere, a hash of the source does. */
static bool keeps_new_initial_value(const fortap_entry *entry, const fortap_member *member, bool dynamic) {
  fortap_string hash = fortap_initial_of(member->traits);
  bool is_edited = *entry->initial != '-' && !fortap_string_is(hash, entry->initial);
  bool keeps = hash.length && !dynamic && !strchr(entry->name, '%');
  uint32_t now;
  if (entry->image >= 0 && !dynamic && fortap_entry_fits(entry, member) && fortap_initial_crc(&member->array, &now)) {
    fortap_stream stream;
    fortap_stream_of(&stream, &member->array);
    is_edited = !member->object && now != entry->image;
    keeps = is_edited && entry->crc == (entry->image ? entry->image : fortap_crc_of_zeros(stream.size));
  }
  if (is_edited) fortap_replay_remark(keeps ? "initial" : "restored-over", member->name);
  if (is_edited && !keeps) fortap_verify_finding(member->name, "its initial value was edited, and the captured value may come from the old one", false);
  return is_edited && keeps;
}

const char *fortap_restore_member(const fortap_member *member, bool dynamic) {
  fortap_entry *entry = dynamic ? pending : fortap_script_find(script, member->name);
  if (member->reason.length && !dynamic) return NULL;
  if (!entry) fortap_replay_problem("needs", member->name);
  if (!entry || is(entry, "skip")) return NULL;
  if (keeps_new_initial_value(entry, member, dynamic)) {
    if (fortap_entry_fits(entry, member)) place_only(entry, member);
    return NULL;
  }
  in_the_way = true;
  if (!is(entry, "none") && fortap_entry_fits(entry, member) && layout_holds(entry, member)) {
    accepted = true;
    return place(entry, member);
  }
  if (!dynamic && !is(entry, "none")) fortap_replay_problem("changed", member->name);
  return NULL;
}

bool fortap_restore_procedure(fortap_string name, fortap_procedure *pointer) {
  const fortap_entry *entry = fortap_script_find(script, name);
  char target[512] = "";
  uint32_t crc = 0;
  *pointer = NULL;
  if (!entry) fortap_replay_problem("needs", name);
  else if (is(entry, "none") || is(entry, "skip")) return is(entry, "none");
  else if (strcmp(entry->type, "character") || entry->rank || (size_t)entry->size >= sizeof target) fortap_replay_problem("changed", name);
  else if (!fortap_entry_read(script, entry, 0, (size_t)entry->size, target, &crc) || crc != entry->crc) fortap_replay_problem("damaged", name);
  else *pointer = fortap_procedure_named(target);
  return true;
}

/* A routine that reaches past the end faults at once, where it would have spoilt other data. */
static char *fenced_memory(size_t size) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (size + page - 1) / page * page;
  char *start = mmap(NULL, usable + FENCE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE) ? NULL : start + usable - size;
}

/* Each has its own, or a copy from one margin to another would not show. */
static char margin_byte(const fortap_entry *entry) {
  return (char)(fortap_margin_byte() ? fortap_margin_byte() ^ (1 + (entry - script->entries) % 15) : 0);
}

static bool is_fenced(const fortap_entry *entry) { return strcmp(entry->type, "fenced") == 0; }

/* It has a margin on each side, in which a write past an argument's bounds shows. */
static char *spare_memory(fortap_entry *entry) {
  size_t size = (size_t)entry->size;
  if (entry->spare) return entry->spare;
  char *start = is_fenced(entry) ? fenced_memory(MARGIN + size) : calloc(size + 2 * MARGIN + 64, 1);
  if (!start) fortap_replay_problem("memory", fortap_string_of(entry->name));
  fortap_replay_check();
  entry->spare = start + MARGIN + (is_fenced(entry) ? 0 : -(uintptr_t)start % 64);
  memset(entry->spare - MARGIN, margin_byte(entry), MARGIN);
  memset(entry->spare + size, margin_byte(entry), is_fenced(entry) ? 0 : MARGIN);
  return entry->spare;
}

static bool is_spoilt(const fortap_entry *entry, const char *margin) { return *margin != margin_byte(entry) || memcmp(margin, margin + 1, MARGIN - 1); }

void fortap_check_margins(void) {
  for (const fortap_entry *entry = script->entries; entry < script->entries + script->count; entry++) {
    if (!entry->spare || *entry->children == '-') continue;
    if (!is_spoilt(entry, entry->spare - MARGIN) && (is_fenced(entry) || !is_spoilt(entry, entry->spare + entry->size))) continue;
    fortap_replay_remark("overrun", fortap_string_of(entry->children));
    fortap_verify_finding(fortap_string_of(entry->children), "the routine now writes outside its bounds", true);
  }
}

/* A polymorphic variable takes its type from fortap_current. */
static void box(const fortap_entry *entry, const char *address) {
  static fortap_text sample; /* for SOURCE= to copy */
  const fortap_type *type = fortap_type_named(fortap_string_of(entry->type));
  while (!address && !type && (int64_t)sample.length <= entry->size && !sample.failed) fortap_text_add(&sample, " ");
  fortap_address = address ? address : sample.bytes;
  if (type) fortap_box_object(type, address);
  for (int n = 1; !type && fortap_intrinsic_types[n]; n++)
    if (strcmp(entry->type, fortap_intrinsic_types[n]) == 0) fortap_box_intrinsic(n, entry->size);
}

static void point_at(const fortap_entry *entry, const char *address, bool whole) {
  for (int d = 0; d < entry->rank; d++) {
    fortap_box[d] = whole ? entry->extent[d] : entry->box[d];
    fortap_first[d] = whole ? 1 : entry->first[d];
    fortap_last[d] = whole ? entry->extent[d] : entry->last[d];
    fortap_step[d] = whole ? 1 : entry->step[d];
  }
  box(entry, address);
  fortap_pointing = true;
}

static void make(const fortap_entry *entry, int attempt) {
  /* An empty array has no dynamic type on record, so any that fits will do. */
  bool empty = false;
  for (int d = 0; d < entry->rank; d++) empty |= !entry->extent[d];
  last_attempt = !empty || !fortap_type_number(attempt + 1);
  const fortap_type *other = empty && attempt > 1 ? fortap_type_number(attempt - 1) : NULL;
  if (other) fortap_box_object(other, NULL);
  else box(entry, NULL);
  fortap_making = true;
}

static void aim(fortap_entry *entry) {
  fortap_entry *anchor = &script->entries[entry->anchor];
  if (is(anchor, "memory") && !is_placed(anchor)) {
    anchor->address = spare_memory(anchor);
    anchor->size_now = anchor->size;
    anchor->placed_in = fortap_restoration;
  }
  if (is_placed(anchor)) {
    point_at(entry, anchor->address + entry->delta, false);
    return;
  }
  unsettled = true;
  /* What it points into may be reachable only through it. */
  if (*entry->children != '-') make(entry, 1);
  else accepted = fortap_freeing = true;
}

/* Tells generated code what to do to an allocatable or a pointer. False once it is done. */
bool fortap_restore_attempt(fortap_string name, fortap_string traits, int attempt) {
  bool is_pointer = fortap_has_word(traits, "pointer");
  if (attempt == 0) {
    accepted = in_the_way = last_attempt = false;
    if (!(pending = fortap_script_find(script, name))) fortap_replay_problem("needs", name);
    if (!pending || is(pending, "skip")) return false;
    bool is_empty = false;
    for (int d = 0; d < pending->rank; d++) is_empty |= !pending->extent[d];
    if (!is_empty && strstr(pending->type, "::") && !fortap_type_named(fortap_string_of(pending->type))) {
      fortap_replay_problem("changed", name);
      return false;
    }
    for (int d = 0; d < FORTAP_MAX_RANK; d++) {
      fortap_lower[d] = d < pending->rank ? pending->lower[d] : 1;
      fortap_upper[d] = d < pending->rank ? pending->lower[d] + pending->extent[d] - 1 : 1;
      fortap_box[d] = fortap_first[d] = fortap_last[d] = fortap_step[d] = 1;
    }
    fortap_length = pending->size / (strcmp(pending->type, "ucs4") == 0 ? 4 : 1);
    bool reusable = is_placed(pending) || (pending->address && pending->stable);
    last_attempt = is_pointer;
    if (!is_pointer) return true; /* first see what is there */
    if (is(pending, "none")) accepted = fortap_freeing = true;
    else if (fortap_has_word(traits, "apart")) last_attempt = false;
    else if (is(pending, "point")) aim(pending);
    else if (refilling) last_attempt = false; /* its target may be freed, so see what is there */
    else if (reusable) point_at(pending, pending->address, true);
    else make(pending, 1);
    if (!last_attempt && !accepted && !is_placed(pending)) fortap_freeing = true;
    return true;
  }
  if (accepted || (is(pending, "none") && !in_the_way)) return false;
  if (last_attempt) {
    fortap_replay_problem("changed", name);
    return false;
  }
  fortap_freeing = in_the_way;
  in_the_way = false;
  if (!is(pending, "none")) make(pending, attempt);
  return true;
}
