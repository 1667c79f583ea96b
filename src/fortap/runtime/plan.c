/* Finds generated procedures, and reads the plan that each captured routine brings.
   A plan is a procedure that sends these commands, in which nodes are numbers:
     site TEXT               a piece of the routine's settings
     node N NAME=M[=AS] ...  selects members; M is what is selected inside each; `*` is any other
     sight N                 the node for the variables that the routine passes itself
     scope SYMBOL N          a procedure that visits variables and registers types
     saved SYMBOL N          the saved locals of a routine, whose id ends the symbol
   Node 0 is everything, and node 1 marks what the user excluded. */
#include "fortap.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

struct fortap_selection {
  fortap_table members; /* key of the name -> fortap_choice */
  const fortap_selection *others;
};

const fortap_selection fortap_everything = {.others = &fortap_everything};

typedef struct link {
  struct link *next;
  const char *name;
  fortap_procedure procedure;
  fortap_plan_t *plan;
  bool registered;
} link;

static fortap_table links, types_by_name, types_by_number;
static link *first_link, **last_link = &first_link;
static fortap_plan_t *loading;
static fortap_text site;

static void *must(void *memory) {
  if (!memory) abort(); /* a few bytes, once */
  return memory;
}

static link *link_named(const char *name) {
  fortap_slot *slot = must(fortap_table_insert(&links, fortap_string_key(fortap_string_of(name))));
  if (!slot->pointer) {
    *last_link = slot->pointer = must(calloc(1, sizeof(link)));
    (*last_link)->name = must(strdup(name));
    last_link = &(*last_link)->next;
  }
  return slot->pointer;
}

void fortap_link_symbol(const char *name, fortap_procedure procedure) {
  if (procedure) link_named(name)->procedure = procedure;
}

fortap_procedure fortap_find_symbol(const char *name) {
  link *found = link_named(name);
  if (!found->procedure) *(void **)&found->procedure = dlsym(RTLD_DEFAULT, name);
  return found->procedure;
}

void fortap_add_type(fortap_string name, fortap_procedure visit) {
  fortap_type *type = must(malloc(sizeof *type));
  *type = (fortap_type){must(strndup(name.bytes, name.length)), visit, (int)types_by_number.used + 1};
  ((fortap_slot *)must(fortap_table_insert(&types_by_name, fortap_string_key(name))))->pointer = type;
  ((fortap_slot *)must(fortap_table_insert(&types_by_number, (uint64_t)type->number)))->pointer = type;
  fortap_box_object(type, NULL);
  fortap_keep_mold();
}

const fortap_type *fortap_type_named(fortap_string name) {
  const fortap_slot *slot = fortap_table_find(&types_by_name, fortap_string_key(name));
  return slot ? slot->pointer : NULL;
}

const fortap_type *fortap_type_number(int64_t number) {
  const fortap_slot *slot = number > 0 ? fortap_table_find(&types_by_number, (uint64_t)number) : NULL;
  return slot ? slot->pointer : NULL;
}

bool fortap_choose(const fortap_selection *selection, fortap_string name, fortap_choice *choice) {
  const fortap_slot *slot = selection->members.used ? fortap_table_find(&selection->members, fortap_string_key(name)) : NULL;
  *choice = slot ? *(const fortap_choice *)slot->pointer : (fortap_choice){selection->others, NULL};
  return slot || selection->others;
}

static fortap_selection *node(const char *number) {
  uint64_t key = strtoull(number, NULL, 10);
  if (key < 2) return key ? NULL : (fortap_selection *)&fortap_everything;
  fortap_slot *slot = must(fortap_table_insert(&loading->nodes, key));
  return slot->pointer ? slot->pointer : (slot->pointer = must(calloc(1, sizeof(fortap_selection))));
}

static void add_members(fortap_selection *selection, char *words) {
  for (char *name; *(name = fortap_next_word(&words));) {
    char *inside = strchr(name, '='), *shown = strchr(inside + 1, '=');
    *inside++ = '\0';
    if (*name == '*') {
      selection->others = node(inside);
      continue;
    }
    fortap_choice *choice = must(malloc(sizeof *choice));
    *choice = (fortap_choice){node(inside), shown ? must(strdup(shown + 1)) : NULL};
    uint64_t key = fortap_string_key(fortap_string_of(name));
    ((fortap_slot *)must(fortap_table_insert(&selection->members, key)))->pointer = choice;
  }
}

/* An owner that is absent belongs to a source that is no part of this program. */
static void add_scope(bool saved, char *words) {
  fortap_scope *scope = must(calloc(1, sizeof *scope)), **end = &loading->scopes;
  const char *owner = fortap_next_word(&words);
  scope->selection = node(fortap_next_word(&words));
  while (*end) end = &(*end)->next;
  *end = scope;
  loading->watches |= saved;
  if (saved) scope->saved_by = strtoll(strrchr(owner, '_') + 1, NULL, 16);
  if (!saved && (scope->visit = fortap_find_symbol(owner)) && !link_named(owner)->registered) {
    link_named(owner)->registered = fortap_registering = true;
    scope->visit();
    fortap_registering = false;
  }
}

void fortap_plan_command(fortap_string command) {
  char *copy = must(strndup(command.bytes, command.length)), *words = copy;
  const char *verb = fortap_next_word(&words);
  if (strcmp(verb, "site") == 0) {
    fortap_text_add(&site, words);
  } else if (strcmp(verb, "sight") == 0) {
    loading->in_sight = node(words);
  } else if (strcmp(verb, "node") == 0) {
    fortap_selection *selection = node(fortap_next_word(&words));
    add_members(selection, words);
  } else {
    add_scope(strcmp(verb, "saved") == 0, words);
  }
  free(copy);
}

bool fortap_plan_says(const fortap_plan_t *plan, const char *key) { return plan && plan->site && strstr(plan->site, key); }

char *fortap_plan_value(const fortap_plan_t *plan, const char *key) { return fortap_site_value(strchr(plan->site, '|') + 1, key); }

void fortap_plan_backend(fortap_backend backend) { loading->backend = backend; }

fortap_plan_t *fortap_load_plan(const char *symbol) {
  link *found = link_named(symbol);
  if (found->plan) return found->plan;
  loading = found->plan = must(calloc(1, sizeof *loading));
  loading->in_sight = &fortap_everything;
  if (fortap_find_symbol(symbol)) found->procedure();
  loading->site = site.bytes;
  loading->has_pointers = fortap_plan_says(loading, ";pointers=");
  loading->moved = fortap_plan_says(loading, ";moved=") ? must(fortap_plan_value(loading, ";moved=")) : NULL;
  loading->prelude = fortap_plan_says(loading, ";prelude_code=") ? must(fortap_plan_value(loading, ";prelude_code=")) : NULL;
  site = (fortap_text){0};
  return found->plan;
}

void fortap_each_plan(void (*use)(fortap_plan_t *)) {
  for (const link *each = first_link; each; each = each->next)
    if (each->procedure && strncmp(each->name, "fortap_plan_", 12) == 0) {
      fortap_plan_t *plan = fortap_load_plan(each->name);
      if (use) use(plan);
    }
}
