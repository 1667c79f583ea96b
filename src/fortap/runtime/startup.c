/* Tells the store of a run as soon as the code is loaded. The main program may not be Fortran, and
   if it fails before its first call, the run before must not be taken for this one. */
#include "run.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

__attribute__((weak)) void fortap_link_all(void); /* the launcher adds it to a program */

enum { HASH_DIGITS = 15 }; /* as in capture/symbols.py */

static bool is_peeking;
static fortap_text site;

bool fortap_startup_takes(fortap_string command) {
  if (is_peeking && command.length > 5 && memcmp(command.bytes, "site ", 5) == 0)
    fortap_text_bytes(&site, command.bytes + 5, command.length - 5);
  return is_peeking;
}

/* Takes only the settings. To load the plan now would miss the state in libraries that come later. */
static void peek(fortap_procedure plan) {
  static const char *keys[] = {";store=", ";ranks=", ";plan=", ";prefix=", ";backend=", ";rank_from="};
  static char *value[sizeof keys / sizeof *keys];
  if (site.length) return;
  fortap_load_plan(""); /* an empty one, to take the backend that the procedure names */
  is_peeking = true;
  plan();
  is_peeking = false;
  if (site.failed || !site.length) return;
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
    if (!(value[i] = fortap_site_value(site.bytes, keys[i]))) return;
  fortap_store_expect(&(fortap_store_settings){value[0], value[1], value[2], value[3], value[4], *value[5]});
}

/* Exported, so that it runs in the copy of the runtime that the library's code calls. That copy
   may be another object's, which cannot see into a library that was opened with RTLD_LOCAL. */
void fortap_startup_add(const char *name, fortap_procedure procedure, bool in_program) {
  static fortap_table earlier;
  if (strncmp(name, "fortap_plan_", 12) == 0) peek(procedure);
  fortap_slot *slot = in_program ? NULL : fortap_table_insert(&earlier, fortap_string_key(fortap_string_of(name)));
  if (!slot) return;
  if (slot->number && slot->number != (uintptr_t)procedure)
    fortap_store_fail("an instrumented library was loaded twice, at different addresses; keep it loaded");
  slot->number = (uintptr_t)procedure;
  fortap_link_symbol(name, procedure);
}

static void add_procedure(const char *name, bool in_program) {
  fortap_procedure procedure;
  if (strlen(strrchr(name, '_') + 1) != HASH_DIGITS) return; /* the runtime's own */
  *(void **)&procedure = dlsym(RTLD_DEFAULT, name);
  if (procedure) fortap_startup_add(name, procedure, in_program);
}

__attribute__((constructor(102))) static void on_load(void) {
  const char *script = getenv("FORTAP_REPLAY");
  if (script && *script) return;
  fortap_start();
  fortap_lock();
  fortap_each_own_symbol(&site, "fortap_state_", add_procedure);
  bool is_program = fortap_each_own_symbol(&site, "fortap_plan_", add_procedure);
  if (is_program && fortap_link_all) fortap_expect_sites();
  fortap_unlock();
}
