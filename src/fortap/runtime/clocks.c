/* Makes every clock jump at each reading, so that a survey sees which results depend on one. */
#include "unset.h"

#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/time.h>

enum { JUMP = 400 * 86400 + 3723 }; /* seconds: another year, month, day, hour and minute */

static time_t next_time(void) {
  static _Atomic time_t readings;
  return JUMP * (++readings % 50) + readings;
}

static int on_clock_gettime(clockid_t clock, struct timespec *now) {
  (void)clock;
  *now = (struct timespec){next_time(), 123456789};
  return 0;
}

static int on_gettimeofday(struct timeval *now, void *zone) {
  (void)zone;
  *now = (struct timeval){next_time(), 123456};
  return 0;
}

static int on_getrusage(int who, struct rusage *used) {
  (void)who;
  *used = (struct rusage){.ru_utime = {next_time(), 123456}};
  return 0;
}

static time_t on_time(time_t *now) { return now ? *now = next_time() : next_time(); }

void fortap_jumble_clocks(void) {
  void *unused;
  fortap_redirect("clock_gettime", (fortap_procedure)on_clock_gettime, &unused, true);
  fortap_redirect("gettimeofday", (fortap_procedure)on_gettimeofday, &unused, true);
  fortap_redirect("getrusage", (fortap_procedure)on_getrusage, &unused, true);
  fortap_redirect("time", (fortap_procedure)on_time, &unused, true);
}
