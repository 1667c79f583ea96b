/* Turns the generated calls of one captured invocation into records of the store. */
#include "fortap.h"

#include <string.h>

static bool has_word(fortap_string words, const char *word) {
  return memmem(words.bytes, words.length, word, strlen(word)) != NULL;
}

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
  fortap_text_add(meta, ",");
  fortap_text_json(meta, key);
  fortap_text_add(meta, ":");
  if (has_word(type, "integer")) {
    fortap_text_integer(meta, fortap_integer_at(value));
  } else if (has_word(type, "logical")) {
    fortap_text_add(meta, fortap_integer_at(value) ? "true" : "false");
  } else if (has_word(type, "real")) {
    /* As bytes: printing would round, and a signalling NaN would trap. */
    fortap_text_add(meta, "{\"real\":\"");
    fortap_text_hex(meta, value->address, value->element_size);
    fortap_text_add(meta, "\"}");
  } else {
    fortap_string string = {value->address, value->element_size};
    while (string.length && string.bytes[string.length - 1] == ' ') string.length--;
    fortap_text_json(meta, string);
  }
}

void fortap_keep(int64_t slot, int64_t value) {
  fortap_frame *frame = fortap_current_frame();
  if (!frame) return;
  fortap_slot *kept = fortap_table_insert(&frame->kept, (uint64_t)slot);
  if (kept) kept->number = (uint64_t)value;
  else frame->meta.failed = true;
}

int64_t fortap_kept(int64_t slot) {
  const fortap_frame *frame = fortap_current_frame();
  const fortap_slot *kept = frame ? fortap_table_find(&frame->kept, (uint64_t)slot) : NULL;
  return kept ? (int64_t)kept->number : 0;
}

void fortap_rank(int64_t rank) {
  fortap_lock();
  fortap_store_set_rank(rank);
  fortap_unlock();
}

/* The lock is held until fortap_commit. No code of the user's runs in between. */
void fortap_begin_savepoint(fortap_string name) {
  const fortap_frame *frame = fortap_current_frame();
  fortap_lock();
  fortap_store_begin(name, frame->pair, &frame->meta);
}

void fortap_commit(void) {
  fortap_store_commit();
  fortap_unlock();
}

/* The size alone does not tell these apart from IEEE reals and from one-byte characters. */
static const char *type_name(fortap_string traits, int kind, size_t size) {
  if (has_word(traits, "integer")) return "integer";
  if (has_word(traits, "logical")) return "logical";
  if (has_word(traits, "character")) return kind == 4 ? "ucs4" : kind == 2 ? "ucs2" : "character";
  if (has_word(traits, "real"))
    return kind == 10 ? "real_x87" : kind == 3 && size == 2 ? "real_bfloat" : "real";
  return kind == 10 ? "complex_x87" : kind == 3 && size == 4 ? "complex_bfloat" : "complex";
}

static void add_missing(fortap_string name, const char *reason) {
  fortap_store_missing(name, (fortap_string){reason, strlen(reason)});
}

void fortap_add_field(fortap_string name, fortap_string traits, int kind, const fortap_array *array) {
  if (fortap_store_stopped()) return;
  bool hidden = has_word(traits, "hidden");
  const char *problem = NULL;
  fortap_array sized = *array;
  for (int d = 0; d < sized.rank; d++)
    if (sized.extent[d] < 0) {
      /* -1 marks an assumed size; gfortran also gives negative extents to empty arrays. */
      if (sized.extent[d] == -1 && d == sized.rank - 1 && has_word(traits, "any-rank"))
        problem = "assumed size: the extent of the last dimension is unknown";
      sized.extent[d] = 0;
    }
  if (!problem && !fortap_array_readable(&sized)) problem = "unreadable";
  if (!problem) fortap_store_field(name, type_name(traits, kind, sized.element_size), &sized, hidden);
  else if (!hidden) add_missing(name, problem);
}
