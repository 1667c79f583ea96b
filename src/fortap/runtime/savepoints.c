/* Turns the generated calls of one captured invocation into records of the store. */
#include "unset.h"

#include <string.h>

static bool writing; /* a replay writes only the end, and only for Python to compare */

int64_t fortap_integer_at(const fortap_array *scalar) {
  switch (scalar->element_size) {
  case 1: return *(const int8_t *)scalar->address;
  case 2: return *(const int16_t *)scalar->address;
  case 4: return *(const int32_t *)scalar->address;
  default: return *(const int64_t *)scalar->address;
  }
}

void fortap_add_meta(fortap_string key, fortap_string type, const fortap_array *value) {
  fortap_frame *frame = fortap_current_frame();
  if (!frame) return;
  fortap_text *meta = &frame->meta;
  size_t start = meta->length;
  fortap_own_allocations(true);
  fortap_text_quoted(meta, ",", key);
  fortap_text_add(meta, ":");
  /* At its END, a stencil may give a key a new value. No string here holds a quotation mark. */
  char *old = frame->started && !meta->failed ? memmem(meta->bytes, start, meta->bytes + start, meta->length - start) : NULL;
  if (old) {
    const char *rest = fortap_json_end(old + (meta->length - start));
    memmove(old, rest, strlen(rest) + 1);
    meta->length -= (size_t)(rest - old);
  }
  fortap_add_scalar(meta, type, value);
  fortap_own_allocations(false);
}

void fortap_keep_extent(fortap_string name, int64_t value) {
  fortap_frame *frame = fortap_current_frame();
  if (!frame) return;
  fortap_slot *kept = fortap_table_insert(&frame->kept, fortap_string_key(name));
  if (kept) kept->number = (uint64_t)value;
  else frame->meta.failed = true;
}

int64_t fortap_kept_extent(fortap_string name) {
  const fortap_slot *kept = fortap_table_find(&fortap_current_frame()->kept, fortap_string_key(name));
  return kept ? (int64_t)kept->number : 0;
}

void fortap_rank(int64_t rank) {
  fortap_lock();
  fortap_store_set_rank(rank);
  fortap_unlock();
}

/* The lock is held until fortap_commit. No code of the user's runs in between. */
void fortap_begin_savepoint(fortap_string name) {
  fortap_frame *frame = fortap_current_frame();
  fortap_device_wait();
  fortap_lock();
  fortap_own_allocations(true);
  writing = !fortap_replaying || (frame->started && !fortap_verifying());
  if (writing && !*frame->site_described && frame->site) fortap_store_site(frame->site);
  *frame->site_described = true;
  if (writing) fortap_store_begin(name, frame);
  bool wanted = writing ? !fortap_store_stopped() : frame->started;
  fortap_walk_begin(wanted ? FORTAP_RECORD : FORTAP_IDLE, frame->plan->in_sight);
  fortap_walk_for(frame, !frame->started);
}

/* The routine's own variables are described now, and read once its locals are finalised. */
void fortap_begin_later(const void *name_descriptor) {
  fortap_frame *frame = fortap_current_frame();
  fortap_string name = fortap_string_in(name_descriptor);
  fortap_lock();
  fortap_text_bytes(&frame->end_name, name.bytes, name.length);
  frame->meta.failed |= frame->end_name.failed;
  fortap_walk_begin(FORTAP_HOLD, frame->plan->in_sight);
}

void fortap_hold_savepoint(fortap_frame **ending) {
  fortap_frame *frame = *ending = fortap_current_frame();
  frame->held = fortap_walk_end();
  frame->is_ending = true;
  fortap_unlock();
}

void fortap_end_call(fortap_frame **ending) {
  fortap_frame *frame = *ending;
  if (!frame) return;
  *ending = NULL;
  frame->is_ending = false;
  fortap_reenter(frame);
  fortap_begin_savepoint((fortap_string){frame->end_name.bytes, frame->end_name.length});
  fortap_walk_held(frame->held);
  fortap_commit();
  fortap_leave();
}

/* For a replay, and for no reader: a hidden entry with no data, whose text is ";KEY=VALUE...". */
void fortap_record_note(const char *name, const char *text) {
  fortap_member member;
  fortap_member_init(&member, fortap_string_of(name), fortap_string_of("hidden"));
  member.reason = fortap_string_of(text);
  fortap_walk_member(&member);
}

static void record_entry_notes(fortap_frame *frame) {
  char text[64] = ";code=";
  if (frame->plan->prelude) fortap_record_note("prelude@entry", strncat(text, frame->plan->prelude, 40));
  fortap_record_entry_modes(frame);
}

void fortap_record_integer(const char *name, const int64_t *value) {
  fortap_member member;
  fortap_member_init(&member, fortap_string_of(name), fortap_string_of("integer"));
  member.type = "integer";
  member.array.address = (const char *)value;
  member.array.element_size = sizeof *value;
  fortap_walk_member(&member);
}

/* A number that names no label makes a normal return. */
void fortap_returns(int64_t number, int64_t labels) {
  fortap_frame *frame = fortap_current_frame();
  frame->returned = number >= 1 && number <= labels ? number : 0;
  fortap_record_integer("return@exit", &frame->returned);
}

__attribute__((noinline)) static void commit(void) {
  fortap_frame *frame = fortap_current_frame();
  if (!frame->is_stencil) (frame->started ? fortap_record_exit_modes : record_entry_notes)(frame);
  for (const fortap_scope *scope = frame->plan->scopes; scope; scope = scope->next)
    if (scope->visit) fortap_walk_scope(scope);
  if (frame->started) fortap_record_saved(frame);
  if (frame->started) fortap_record_former_targets(frame);
  fortap_walk_end();
  if (writing) fortap_store_commit();
  if (!frame->started) fortap_watch(frame);
  frame->started = true;
  fortap_own_allocations(false);
  fortap_unlock();
}

/* The locals of the routine's callees will lie where the runtime has just been. */
void fortap_commit(void) {
  commit();
  fortap_fill_stack(false);
}

/* The size alone does not tell these apart from IEEE reals and from one-byte characters. */
static const char *type_name(fortap_string traits, int kind, size_t size) {
  if (fortap_has_word(traits, "integer")) return "integer";
  if (fortap_has_word(traits, "logical")) return "logical";
  if (fortap_has_word(traits, "character")) return kind == 4 ? "ucs4" : kind == 2 ? "ucs2" : "character";
  if (fortap_has_word(traits, "real"))
    return kind == 10 ? "real_x87" : kind == 3 && size == 2 ? "real_bfloat" : "real";
  return kind == 10 ? "complex_x87" : kind == 3 && size == 4 ? "complex_bfloat" : "complex";
}

/* flang takes the size from the descriptor, which is garbage in a pointer that was never set. */
static bool is_possible(const char *type, size_t size) {
  if (type[0] == 'u') return size % (size_t)(type[3] - '0') == 0;
  if (strcmp(type, "character") == 0) return true;
  size_t part = type[0] == 'c' ? size / 2 : size;
  if (type[0] == 'c' && size % 2) return false;
  if (strstr(type, "x87")) return part == 12 || part == 16;
  return part == 2 || part == 4 || part == 8 || part == 16 || (part == 1 && (type[0] == 'i' || type[0] == 'l'));
}

/* As the standard has it, an assumed-size array reaches to the end of the one that was passed. */
static int64_t owners_elements(const fortap_member *member) {
  int64_t size = (int64_t)member->array.element_size;
  if (fortap_replaying) return fortap_replay_elements(member->name);
  if (!fortap_current_frame()->started && fortap_owner_bytes)
    fortap_keep_extent(member->name, fortap_owner_bytes(member->array.address) / size);
  return fortap_kept_extent(member->name);
}

/* What is left of a matrix past a corner is no whole number of columns, so it becomes one column. */
static void extend_by_owner(fortap_member *member, int64_t slice) {
  fortap_array *array = &member->array;
  int64_t count = owners_elements(member);
  if (!count && !fortap_has_word(member->traits, "or-one"))
    member->reason = fortap_string_of("assumed size: it was given no array that the memory profile knows");
  if (count) array->extent[array->rank - 1] = count / slice;
  for (int d = 0; count % slice && d < array->rank; d++) array->extent[d] = d ? 1 : count;
}

static void extend(fortap_member *member) {
  fortap_array *array = &member->array;
  int last = array->rank - 1;
  int64_t slice = 1;
  for (int d = 0; d < last; d++) slice *= array->extent[d] > 0 ? array->extent[d] : 0;
  array->stride[last] = slice * (int64_t)array->element_size;
  if (!fortap_has_word(member->traits, "by-owner")) array->extent[last] = fortap_kept_extent(member->name);
  else if (array->stride[last]) extend_by_owner(member, slice);
}

void fortap_describe_field(fortap_member *member, int kind) {
  fortap_array *array = &member->array;
  int last = array->rank - 1;
  member->type = type_name(member->traits, kind, array->element_size);
  if (!is_possible(member->type, array->element_size)) {
    member->reason = fortap_string_of("unreadable");
  } else if (fortap_has_word(member->traits, "extended")) { /* one slice of an assumed-size array */
    extend(member);
  } else if (last >= 0 && array->extent[last] == -1 && fortap_has_word(member->traits, "any-rank")) {
    member->reason = fortap_string_of("assumed size: the extent of the last dimension is unknown");
  }
  for (int d = 0; d <= last; d++) /* gfortran gives negative extents to empty arrays */
    if (array->extent[d] < 0) array->extent[d] = 0;
}
