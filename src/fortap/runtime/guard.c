/* Even asking for the type of a polymorphic pointer that was never set reads wild memory.
   For the length of one savepoint, such a fault returns here. */
#include "fortap.h"

#include <setjmp.h>
#include <signal.h>

static const int signals[] = {SIGSEGV, SIGBUS};
static struct sigaction programs[2];
static bool installed;
static _Thread_local sigjmp_buf *landing;

static void on_fault(int number, siginfo_t *info, void *context) {
  (void)context;
  if (landing && info->si_code > 0) siglongjmp(*landing, 1);
  /* The program's own fault: it happens again, under the program's own handler. */
  sigaction(number, &programs[number == SIGBUS], NULL);
  if (info->si_code <= 0) raise(number);
}

bool fortap_guarded(fortap_procedure work) {
  sigjmp_buf here, *outer = landing;
  if (!installed) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    for (int i = 0; i < 2; i++) sigaction(signals[i], &action, &programs[i]);
    installed = true;
  }
  if (sigsetjmp(here, 0)) {
    landing = outer;
    return false;
  }
  landing = &here;
  work();
  landing = outer;
  return true;
}

void fortap_guard_end(void) {
  for (int i = 0; installed && i < 2; i++) sigaction(signals[i], &programs[i], NULL);
  installed = false;
}
