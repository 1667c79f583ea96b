/* An array whose file is not open has no memory. This turns the fault into a message. */
#include "outofcore.h"

#include <signal.h>

typedef void (*handler)(int);

static struct sigaction programs[2];
static handler (*next_signal)(int, handler);

static void on_fault(int number, siginfo_t *info, void *context) {
  const ooc_region *region = info->si_code > 0 ? ooc_region_at(info->si_addr) : NULL;
  if (region && (size_t)((char *)info->si_addr - region->address) < region->size) {
    const char *name = region->array ? region->array->name : "an out-of-core array", *path = region->array ? region->array->path : "its scratch file";
    if (number == SIGBUS) ooc_fail("cannot reach %s in %s: the file was cut short, or the disk failed", name, path);
    else if (region->connection) ooc_fail("%s is changed, but %s is open with ACTION='READ'", name, path);
    else ooc_fail("%s is used %s of %s", name, region->was_closed ? "after the CLOSE" : "before a successful OPEN", path);
    ooc_stop(region->array ? region->array->where : NULL);
  }
  const struct sigaction *own = &programs[number == SIGBUS];
  if (own->sa_flags & SA_SIGINFO) {
    own->sa_sigaction(number, info, context);
  } else { /* it happens again, under the program's own handler */
    sigaction(number, own, NULL);
    if (info->si_code <= 0) raise(number);
  }
}

/* gfortran sets its handlers after the arrays of modules have their places. */
static handler on_signal(int number, handler new) {
  if (number != SIGSEGV && number != SIGBUS) return next_signal(number, new);
  handler old = programs[number == SIGBUS].sa_handler;
  programs[number == SIGBUS] = (struct sigaction){.sa_handler = new};
  return old;
}

void ooc_catch_faults(void) {
  static bool is_installed;
  if (is_installed) return;
  is_installed = true;
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigaction(SIGSEGV, &action, &programs[0]);
  sigaction(SIGBUS, &action, &programs[1]);
  fortap_redirect("signal", (fortap_procedure)on_signal, &next_signal, true);
}
