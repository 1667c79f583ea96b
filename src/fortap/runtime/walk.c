/* Walks variables and their components, to record them or to restore them.
   Each derived type has a generated procedure that describes the components of the object at
   fortap_address. Everything else is here: selection, names, arrays, cycles and faults.

   An array of derived type is walked twice. The fixed-size components of its first element,
   with the array's own dimensions added, give dense fields. Then each element is visited for
   its allocatable and pointer components. What those lead to waits in a queue, so that a long
   list needs no deep stack. */
#include "fortap.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 200 };

struct fortap_held {
  fortap_held *next;
  const fortap_selection *selection;
  fortap_string name, traits, reason;
  const char *type, *address;
  const fortap_type *object;
  size_t size;
  int rank;
  fortap_view view;
  int64_t dimensions[]; /* extents, strides and lower bounds, then the three strings */
};

typedef struct {
  const fortap_selection *selection;
  const fortap_array *around; /* the array whose dense fields these are */
  enum { BOTH, FIXED, DYNAMIC } pass;
  fortap_view view;
  bool variables; /* its members are variables, not components */
  int members, skip; /* after a fault, the visit starts again past the member that had it */
} context;

const char *const fortap_intrinsic_types[] = {"", "integer", "real", "complex", "logical", "character", NULL};

static fortap_mode mode;
static context *here, outermost;
static fortap_text path;
static fortap_held *queue, **queue_end = &queue;
static fortap_table visited; /* object and selection -> the name of its first visit */
static int64_t dynamic_members;
static bool boxing;
static const void *stack_top;
static fortap_frame *entered; /* the call whose pointers' targets are to be kept */
static bool only_keeps;       /* nothing is recorded */
static bool notes_targets;    /* of the pointers to plain data, too */

static struct { /* the allocatable or pointer between two calls of fortap_walk_next */
  bool active, described;
  int attempt;
  size_t path_length;
  fortap_choice choice;
} dynamic;

static struct { /* the object whose elements' addresses are being asked for */
  fortap_member member;
  fortap_text strings;
  int next; /* -1: the first element; then its neighbour in each dimension */
} probe = {.next = FORTAP_MAX_RANK};

static fortap_string current_path(void) { return (fortap_string){path.bytes, path.length}; }

fortap_held *fortap_copy_member(const fortap_member *member, const fortap_selection *selection) {
  const fortap_array *array = &member->array;
  size_t rank = (size_t)array->rank, numbers = rank * sizeof(int64_t);
  size_t strings = member->name.length + member->traits.length + member->reason.length;
  fortap_held *held = malloc(sizeof *held + 3 * numbers + strings);
  if (!held) return NULL;
  *held = (fortap_held){NULL, selection, member->name, member->traits, member->reason, member->type,
                        array->address, member->object, array->element_size, array->rank, member->view};
  memcpy(held->dimensions, array->extent, numbers);
  memcpy(held->dimensions + rank, array->stride, numbers);
  memcpy(held->dimensions + 2 * rank, array->lower, numbers);
  char *free_space = (char *)(held->dimensions + 3 * rank);
  fortap_string *copied[] = {&held->name, &held->traits, &held->reason};
  for (int i = 0; i < 3; free_space += copied[i++]->length)
    copied[i]->bytes = memcpy(free_space, copied[i]->bytes, copied[i]->length);
  return held;
}

static void hold(const fortap_member *member, const fortap_selection *selection) {
  if ((*queue_end = fortap_copy_member(member, selection))) queue_end = &(*queue_end)->next;
  else fortap_store_fail("out of memory");
}

static void unpack(const fortap_held *held, fortap_member *member) {
  size_t rank = (size_t)held->rank, numbers = rank * sizeof(int64_t);
  fortap_text_cut(&path, 0);
  fortap_text_bytes(&path, held->name.bytes, held->name.length);
  fortap_member_init(member, current_path(), held->traits);
  member->reason = held->reason;
  member->type = held->type;
  member->object = held->object;
  member->view = held->view;
  member->array.address = held->address;
  member->array.element_size = held->size;
  member->array.rank = held->rank;
  memcpy(member->array.extent, held->dimensions, numbers);
  memcpy(member->array.stride, held->dimensions + rank, numbers);
  memcpy(member->array.lower, held->dimensions + 2 * rank, numbers);
}

void fortap_free_held(fortap_held *held) {
  for (fortap_held *next; held; held = next) {
    next = held->next;
    free(held);
  }
}

static void record(const fortap_member *member) {
  if (only_keeps) return;
  if (member->view == FORTAP_CONSTANT && (!member->object || member->reason.length)) return;
  if (fortap_verifying()) fortap_verify_member(member);
  else fortap_store_member(member);
}

static void no_data(const char *reason, fortap_view view) {
  fortap_member member;
  fortap_member_init(&member, current_path(), fortap_string_of(""));
  member.reason = fortap_string_of(reason);
  member.view = view;
  if (mode == FORTAP_HOLD) hold(&member, NULL);
  if (mode == FORTAP_RECORD) record(&member);
}

static void visit(fortap_procedure procedure, const char *address, context inside) {
  context *outer = here;
  size_t length = path.length;
  here = &inside;
  fortap_address = address;
  if (mode != FORTAP_RECORD) procedure();
  while (mode == FORTAP_RECORD && !fortap_guarded(procedure)) {
    here = &inside;
    dynamic.active = false;
    if (path.length > length) no_data("unreadable", inside.view);
    fortap_text_cut(&path, length);
    if (inside.members <= inside.skip) break;
    inside.skip = inside.members;
    inside.members = 0;
    fortap_address = address;
  }
  here = outer;
}

static int64_t element_count(const fortap_array *array) {
  int64_t count = 1;
  for (int d = 0; d < array->rank; d++) count *= array->extent[d];
  return count;
}

static void add_dimensions(fortap_array *array, const fortap_array *around) {
  for (int d = 0; around && d < around->rank && array->rank < FORTAP_MAX_RANK; d++, array->rank++) {
    array->extent[array->rank] = around->extent[d];
    array->stride[array->rank] = around->stride[d];
    array->lower[array->rank] = around->lower[d];
  }
}

static void visit_elements(const fortap_member *member, context inside) {
  const fortap_array *array = &member->array;
  size_t length = path.length;
  for (int64_t at = 0, count = element_count(array), before = dynamic_members; at < count; at++) {
    const char *address = array->address;
    int64_t rest = at;
    for (int d = 0; d < array->rank; rest /= array->extent[d++]) {
      fortap_text_add(&path, d ? "," : "(");
      fortap_text_integer(&path, array->lower[d] + rest % array->extent[d]);
      address += rest % array->extent[d] * array->stride[d];
    }
    fortap_text_add(&path, ")");
    visit(member->object->visit, address, inside);
    fortap_text_cut(&path, length);
    if (dynamic_members == before) break; /* the others have none either */
  }
}

static void descend(const fortap_member *member, const fortap_selection *selection) {
  context inside = {selection, here->around, here->pass, member->view, false, 0, 0};
  if (member->array.rank == 0) {
    visit(member->object->visit, member->array.address, inside);
    return;
  }
  if (element_count(&member->array) == 0) return;
  if (here->pass != DYNAMIC) {
    fortap_array dense = member->array;
    add_dimensions(&dense, here->around);
    visit(member->object->visit, dense.address, (context){selection, &dense, FIXED, member->view, false, 0, 0});
  }
  if (here->pass != FIXED) visit_elements(member, (context){selection, NULL, DYNAMIC, member->view, false, 0, 0});
}

static uint64_t visit_key(const fortap_member *member, const fortap_selection *selection) {
  uint64_t key = fortap_key((uintptr_t)member->array.address, (member->object ? (uintptr_t)selection : 0) + member->view);
  key = fortap_key(key, member->object ? (uintptr_t)member->object : member->array.element_size);
  for (int d = 0; d < member->array.rank; d++) {
    key = fortap_key(fortap_key(key, (uint64_t)member->array.extent[d]), (uint64_t)member->array.stride[d]);
    key = fortap_key(key, (uint64_t)member->array.lower[d]);
  }
  return key;
}

static const char *first_visit(const fortap_member *member, const fortap_selection *selection, const char *name) {
  fortap_slot *slot = fortap_table_insert(&visited, visit_key(member, selection));
  if (!slot) fortap_store_fail("out of memory");
  if (!slot || slot->pointer) return slot ? slot->pointer : "";
  slot->pointer = strdup(name);
  return NULL;
}

/* Records a member. Returns the name under which to go on into it, if there is more to do. */
static const char *record_member(fortap_member *member, const fortap_selection *selection, bool is_dynamic) {
  static fortap_text alias;
  bool is_variable = here->variables;
  bool may_be_wild = !member->reason.length && (is_dynamic || is_variable);
  bool has_target = may_be_wild && fortap_has_word(member->traits, "pointer");
  if (may_be_wild && !fortap_array_readable(&member->array)) member->reason = fortap_string_of("unreadable");
  has_target = has_target && !member->reason.length && member->array.element_size && element_count(&member->array);
  if (has_target && fortap_is_freed(member->array.address, stack_top)) member->reason = fortap_string_of("unreadable");
  has_target &= !member->reason.length;
  if (has_target && entered && member->view == FORTAP_SHOWN) fortap_keep_target(entered, member, selection);
  if (may_be_wild && notes_targets && !member->object && !member->reason.length) first_visit(member, NULL, "");
  const char *name = member->object && !member->reason.length ? path.bytes : NULL;
  if (name && is_dynamic && path.length > LONGEST_NAME) {
    fortap_text_cut(&alias, 0);
    fortap_text_add(&alias, "#");
    fortap_text_hex(&alias, &(uint64_t){fortap_string_key(current_path())}, sizeof(uint64_t));
    name = alias.bytes;
  }
  if (name && (is_dynamic || is_variable)) {
    const char *earlier = first_visit(member, selection, name);
    if (!is_variable && fortap_has_word(member->traits, "pointer")) member->same = earlier;
    if (!member->same && name != path.bytes) member->alias = name;
  }
  record(member);
  return member->same ? NULL : name;
}

static void handle(fortap_member *member, const fortap_selection *selection, bool is_dynamic) {
  const char *name = path.bytes;
  int rank = member->array.rank;
  member->name = current_path();
  if (mode == FORTAP_HOLD) {
    hold(member, selection);
    return;
  }
  if (is_dynamic || here->pass != DYNAMIC) {
    add_dimensions(&member->array, here->around);
    member->is_dense = here->around != NULL;
    name = mode == FORTAP_RECORD ? record_member(member, selection, is_dynamic) : fortap_restore_member(member, is_dynamic);
    member->array.rank = rank;
  }
  if (!name || !member->object || member->reason.length) return;
  member->name = fortap_string_of(name);
  if (is_dynamic) hold(member, selection);
  else descend(member, selection);
}

static fortap_view view_of(fortap_string traits) {
  if (here->view == FORTAP_CONSTANT && fortap_has_word(traits, "pointer")) return FORTAP_SHOWN;
  if (!here->variables) return here->view;
  if (fortap_has_word(traits, "hidden")) return FORTAP_HIDDEN;
  return fortap_has_word(traits, "constant") ? FORTAP_CONSTANT : FORTAP_SHOWN;
}

/* Puts a member's name on the path, unless it is not wanted. */
static bool enter(fortap_string name, fortap_string traits, fortap_choice *choice) {
  if (mode == FORTAP_IDLE || ++here->members <= here->skip) return false;
  if (!fortap_choose(here->selection, name, choice)) return false;
  size_t length = path.length;
  if (length) fortap_text_add(&path, "%");
  if (choice->name) name = fortap_string_of(choice->name);
  fortap_text_bytes(&path, name.bytes, name.length);
  if (path.failed) fortap_store_fail("out of memory");
  if (choice->inside && !path.failed) return true;
  if (here->pass != DYNAMIC) no_data("excluded", view_of(traits));
  fortap_text_cut(&path, length);
  return false;
}

void fortap_walk_member(fortap_member *member) {
  size_t length = path.length;
  fortap_choice choice;
  if (mode == FORTAP_IDLE) return;
  member->view = view_of(member->traits);
  if (dynamic.active) {
    dynamic.described = true;
    handle(member, dynamic.choice.inside, true);
  } else if ((member->object || here->pass != DYNAMIC) && enter(member->name, member->traits, &choice)) {
    handle(member, choice.inside, false);
    fortap_text_cut(&path, length);
  }
}

bool fortap_walk_next(fortap_string name, fortap_string traits) {
  if (mode == FORTAP_IDLE) return false;
  if (!dynamic.active) {
    dynamic.path_length = path.length;
    if (!enter(name, traits, &dynamic.choice)) return false;
    dynamic_members++;
    dynamic.active = true;
    dynamic.described = false;
    dynamic.attempt = 0;
  }
  fortap_freeing = fortap_making = fortap_pointing = false;
  if (here->pass != FIXED) {
    int attempt = dynamic.attempt++;
    if (mode == FORTAP_RESTORE ? fortap_restore_attempt(current_path(), traits, attempt) : attempt == 0) return true;
    if (!dynamic.described) no_data(fortap_has_word(traits, "pointer") ? "unassociated" : "unallocated", here->view);
  }
  fortap_text_cut(&path, dynamic.path_length);
  return dynamic.active = false;
}

static void describe_procedure(fortap_procedure target) {
  fortap_member member;
  const char *reason, *text = fortap_procedure_name(target, &reason);
  fortap_member_init(&member, current_path(), fortap_string_of("character apart"));
  member.view = here->view;
  member.type = "character";
  member.array.address = text;
  member.array.element_size = text ? strlen(text) : 0;
  if (text) handle(&member, NULL, true);
  else no_data(reason, here->view);
}

/* Like a pointer to data, it is visited in each element of an array. */
bool fortap_procedure_at(const void *name, fortap_procedure *pointer) {
  size_t length = path.length;
  fortap_choice choice;
  bool is_changed = false;
  if (!enter(fortap_string_in(name), fortap_string_of(""), &choice)) return false;
  dynamic_members++;
  if (here->pass != FIXED && mode == FORTAP_RESTORE) is_changed = fortap_restore_procedure(current_path(), pointer);
  else if (here->pass != FIXED) describe_procedure(*pointer);
  fortap_text_cut(&path, length);
  return is_changed;
}

/* No descriptor of an array of derived type can be relied on, so generated code passes the
   first element and its neighbours, for as long as fortap_probing asks. */
static void ask_next_element(void) {
  fortap_member *member = &probe.member;
  fortap_array *array = &member->array;
  while (probe.next >= 0 && probe.next < array->rank && array->extent[probe.next] == 1) probe.next++;
  for (int d = 0; d < array->rank; d++) fortap_index[d] = array->lower[d] + (d == probe.next);
  if (probe.next < array->rank) return;
  probe.next = FORTAP_MAX_RANK;
  fortap_member found = *member; /* the walk may probe again */
  if (!found.object && !found.type) found.reason = fortap_string_of("its dynamic type is unknown");
  fortap_walk_member(&found);
  probe.next = FORTAP_MAX_RANK; /* a fault may have cut short a probe inside it */
}

void fortap_walk_object(fortap_string name, fortap_string traits, fortap_string type,
                        const int64_t *lower, const int64_t *extent, int rank) {
  fortap_array *array = &probe.member.array;
  fortap_choice choice;
  probe.next = FORTAP_MAX_RANK;
  if (mode == FORTAP_IDLE || (!dynamic.active && !fortap_choose(here->selection, name, &choice))) return;
  fortap_text_cut(&probe.strings, 0);
  fortap_text_bytes(&probe.strings, name.bytes, name.length);
  fortap_text_bytes(&probe.strings, traits.bytes, traits.length);
  name.bytes = probe.strings.bytes;
  traits.bytes = name.bytes + name.length;
  fortap_member_init(&probe.member, name, traits);
  probe.member.object = fortap_type_named(type);
  array->address = NULL;
  array->element_size = 0;
  array->rank = rank;
  probe.next = -1;
  int64_t given[FORTAP_MAX_RANK];
  if (fortap_has_word(traits, "extended")) {
    extent = memcpy(given, extent, (size_t)rank * sizeof *given);
    given[rank - 1] = fortap_kept_extent(name);
  }
  for (int d = 0; d < rank; d++) {
    array->lower[d] = lower[d];
    array->extent[d] = extent[d] < 0 ? 0 : extent[d];
    array->stride[d] = 0;
    if (extent[d] <= 0) probe.next = rank;
  }
  ask_next_element();
}

bool fortap_probing(void) { return probe.next < FORTAP_MAX_RANK; }

bool fortap_wants_type(void) { return probe.next < 0 && fortap_has_word(probe.member.traits, "class"); }

void fortap_element_at(const char *address, int64_t size, int64_t dynamic_type) {
  fortap_array *array = &probe.member.array;
  if (!fortap_probing()) return;
  if (fortap_wants_type()) probe.member.object = fortap_type_number(dynamic_type);
  if (dynamic_type < 0) probe.member.type = fortap_intrinsic_types[-dynamic_type];
  if (probe.next < 0) {
    array->address = address;
    array->element_size = (size_t)size;
  } else {
    array->stride[probe.next] = (intptr_t)address - (intptr_t)array->address;
  }
  probe.next++;
  ask_next_element();
}

void fortap_walk_parent(fortap_string name) {
  const fortap_type *type = fortap_type_named(name);
  if (type) type->visit();
}

bool fortap_only_boxing(void) { return boxing; }

/* Makes fortap_current an object of that type. With no address, it serves as a mold. */
void fortap_box_object(const fortap_type *type, const void *address) {
  static max_align_t nothing;
  boxing = true;
  fortap_address = address ? address : &nothing;
  type->visit();
  boxing = false;
}

void fortap_walk_begin(fortap_mode new_mode, const fortap_selection *selection) {
  mode = new_mode;
  stack_top = __builtin_frame_address(0);
  if (mode != FORTAP_RESTORE) fortap_own_allocations(true);
  fortap_forget_readable();
  outermost = (context){.selection = selection, .variables = true};
  here = &outermost;
  fortap_text_cut(&path, 0);
}

void fortap_walk_scope(const fortap_scope *scope) {
  if (mode != FORTAP_IDLE) visit(scope->visit, NULL, (context){.selection = scope->selection, .variables = true});
}

void fortap_walk_held(const fortap_held *held) {
  for (fortap_member member; held && mode == FORTAP_RECORD; held = held->next) {
    unpack(held, &member);
    handle(&member, held->selection, false);
  }
  fortap_text_cut(&path, 0);
}

/* Right after fortap_walk_begin, for either savepoint of a call or for a callee's saved locals.
   A replay records nothing on entry, but must see the pointers all the same. */
void fortap_walk_for(fortap_frame *frame, bool is_entry) {
  if (!frame->plan->moved) return;
  notes_targets = !is_entry;
  entered = is_entry ? frame : NULL;
  only_keeps = is_entry && fortap_replaying;
  if (only_keeps) mode = FORTAP_RECORD;
}

static void empty_queue(void) {
  while (queue && mode != FORTAP_HOLD) {
    fortap_held *first = queue;
    fortap_member member;
    if (!(queue = first->next)) queue_end = &queue;
    unpack(first, &member);
    descend(&member, first->selection);
    free(first);
  }
}

/* Unpacks a pointer's former target. False if it is gone, or the walk has come by it. */
bool fortap_walk_unseen(const fortap_held *held, fortap_member *member) {
  empty_queue();
  unpack(held, member);
  if (mode != FORTAP_RECORD || fortap_table_find(&visited, visit_key(member, held->selection))) return false;
  return fortap_array_readable(&member->array) && !fortap_is_freed(member->array.address, stack_top);
}

void fortap_walk_former(const fortap_held *held, fortap_member *member) {
  fortap_text_add(&path, "@former");
  handle(member, held->selection, true);
}

/* In FORTAP_HOLD mode, returns the members that were described. */
fortap_held *fortap_walk_end(void) {
  empty_queue();
  fortap_batch_flush();
  fortap_held *held = queue;
  queue = NULL;
  queue_end = &queue;
  for (size_t i = 0; i < visited.capacity; i++) free(visited.slots[i].pointer);
  free(visited.slots);
  visited = (fortap_table){0};
  fortap_guard_end();
  if (mode != FORTAP_RESTORE) fortap_own_allocations(false);
  mode = FORTAP_IDLE;
  entered = NULL;
  only_keeps = notes_targets = false;
  return held;
}
