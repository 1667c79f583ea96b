/* Reads the list of a savepoint's members that Python wrote for a replay. Each entry is:
     NAME ACTION TYPE CHILDREN INITIAL SIZE RANK OFFSET CRC STABLE ANCHOR DELTA IMAGE, then RANK
     numbers each for the lower bounds, the extents, and a box with the section of it to point at.
   fortap/replay/script.py says what they mean. */
#include "fortap.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Cuts the next word out of the text. At the end, gives an empty one. */
char *fortap_next_word(char **text) {
  char *word = *text;
  while (*word == ' ' || *word == '\n') word++;
  for (*text = word; **text && **text != ' ' && **text != '\n';) ++*text;
  if (**text) *(*text)++ = '\0';
  return word;
}

static int64_t next_number(char **text) { return strtoll(*text, text, 10); }

static bool read_entry(fortap_entry *entry, char **text) {
  char **words[] = {&entry->name, &entry->action, &entry->type, &entry->children, &entry->initial};
  int64_t *numbers[] = {&entry->size, &entry->rank, &entry->offset, &entry->crc, &entry->stable, &entry->anchor, &entry->delta, &entry->image};
  int64_t **lists[] = {&entry->lower, &entry->extent, &entry->box, &entry->first, &entry->last, &entry->step};
  for (int i = 0; i < 5; i++) *words[i] = fortap_next_word(text);
  for (int i = 0; i < 8; i++) *numbers[i] = next_number(text);
  if (!*entry->initial || entry->rank < 0 || entry->rank > FORTAP_MAX_RANK) return false;
  int64_t *list = malloc((size_t)(6 * entry->rank + 1) * sizeof *list);
  for (int i = 0; list && i < 6; i++) {
    *lists[i] = list;
    for (int d = 0; d < entry->rank; d++) *list++ = next_number(text);
  }
  return list != NULL;
}

bool fortap_script_read(fortap_script *script, char **text, int data) {
  *script = (fortap_script){.count = (size_t)next_number(text), .data = data};
  if (!(script->entries = calloc(script->count + 1, sizeof *script->entries))) return false;
  for (fortap_entry *entry = script->entries; entry < script->entries + script->count; entry++) {
    if (!read_entry(entry, text) || entry->anchor >= (int64_t)script->count) return false;
    fortap_slot *slot = fortap_table_insert(&script->by_name, fortap_string_key(fortap_string_of(entry->name)));
    if (!slot) return false;
    slot->pointer = entry;
    if (entry->anchor >= 0) script->entries[entry->anchor].is_anchor = true;
  }
  return true;
}

fortap_entry *fortap_script_find(const fortap_script *script, fortap_string name) {
  while (name.length && *name.bytes == ':') name = (fortap_string){name.bytes + 1, name.length - 1};
  const fortap_slot *slot = fortap_table_find(&script->by_name, fortap_string_key(name));
  return slot ? slot->pointer : NULL;
}

bool fortap_entry_fits(const fortap_entry *entry, const fortap_member *member) {
  const fortap_array *array = &member->array;
  bool empty = false;
  if (member->reason.length || entry->rank != array->rank) return false;
  for (int d = 0; d < array->rank; d++) {
    if (entry->extent[d] != array->extent[d]) return false;
    if (entry->extent[d] && entry->lower[d] != array->lower[d]) return false;
    empty |= !entry->extent[d];
  }
  if (member->object) return empty || strcmp(entry->type, member->object->name) == 0;
  return strcmp(entry->type, member->type) == 0 && (size_t)entry->size == array->element_size;
}

bool fortap_entry_read(const fortap_script *script, const fortap_entry *entry, size_t from,
                       size_t length, char *to, uint32_t *crc) {
  for (size_t done = 0; done < length;) {
    ssize_t count = pread(script->data, to + done, length - done, (off_t)((size_t)entry->offset + from + done));
    if (count <= 0) return false;
    done += (size_t)count;
  }
  *crc = fortap_crc32c(*crc, to, length);
  return true;
}
