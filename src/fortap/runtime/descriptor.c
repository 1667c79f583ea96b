/* What generated code calls with the Fortran compiler's array descriptors. */
#include "descriptor.h"
#include "run.h"
#include "unset.h"

#include <stdlib.h>
#include <string.h>

static fortap_string string_of(const CFI_cdesc_t *text) {
  return (fortap_string){text->base_addr, text->elem_len};
}

fortap_string fortap_string_in(const void *descriptor) { return string_of(descriptor); }

void fortap_meta_value(const CFI_cdesc_t *key, const CFI_cdesc_t *type, const CFI_cdesc_t *value) {
  fortap_array array;
  fortap_add_meta(string_of(key), string_of(type), fortap_array_in(&array, value, NULL));
}

void fortap_begin(const CFI_cdesc_t *name) { fortap_begin_savepoint(string_of(name)); }

void fortap_keep(const CFI_cdesc_t *name, int64_t extent) { fortap_keep_extent(string_of(name), extent); }

void fortap_field(const CFI_cdesc_t *name, const CFI_cdesc_t *traits, int64_t kind,
                  const CFI_cdesc_t *data, const int64_t *lower) {
  fortap_member member;
  fortap_member_init(&member, string_of(name), string_of(traits));
  fortap_array_in(&member.array, data, lower);
  fortap_describe_field(&member, (int)kind);
  if (fortap_replaying && fortap_has_word(member.traits, "unset")) fortap_fill_local(member.name, &member.array);
  else fortap_walk_member(&member);
}

void fortap_text_field(const CFI_cdesc_t *name, const CFI_cdesc_t *traits, int64_t kind,
                       const CFI_cdesc_t *data, const int64_t *lower) {
  fortap_field(name, traits, kind, data, lower);
}

void fortap_missing(const CFI_cdesc_t *name, const CFI_cdesc_t *reason, const CFI_cdesc_t *traits) {
  fortap_member member;
  fortap_member_init(&member, string_of(name), traits ? string_of(traits) : fortap_string_of(""));
  member.reason = string_of(reason);
  fortap_walk_member(&member);
}

void fortap_object_of(const CFI_cdesc_t *name, const CFI_cdesc_t *traits, const CFI_cdesc_t *type,
                   const CFI_cdesc_t *lower, const int64_t *extent) {
  int rank = lower ? (int)lower->dim[0].extent : 0;
  fortap_walk_object(string_of(name), string_of(traits), string_of(type), lower ? lower->base_addr : NULL, extent, rank);
}

bool fortap_next_step(const CFI_cdesc_t *name, const CFI_cdesc_t *traits) {
  return fortap_walk_next(string_of(name), string_of(traits));
}

void fortap_parent(const CFI_cdesc_t *type) { fortap_walk_parent(string_of(type)); }

void fortap_plan(const CFI_cdesc_t *command) {
  if (!fortap_startup_takes(string_of(command))) fortap_plan_command(string_of(command));
}

void fortap_type_address(const CFI_cdesc_t *name, fortap_procedure visit) { fortap_add_type(string_of(name), visit); }

void fortap_link_address(const CFI_cdesc_t *name, fortap_procedure procedure) {
  char *symbol = strndup(name->base_addr, name->elem_len);
  if (symbol) fortap_link_symbol(symbol, procedure);
  free(symbol);
}

bool fortap_absent(const CFI_cdesc_t *name) { return fortap_replay_absent(string_of(name)); }

bool fortap_replays(const CFI_cdesc_t *routine) { return fortap_replay_is(string_of(routine)); }
