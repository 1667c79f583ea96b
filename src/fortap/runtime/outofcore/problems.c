#include "outofcore.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local char message[2 * PATH_MAX];
static _Thread_local int lock_depth;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

bool ooc_fail(const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  return false;
}

const char *ooc_message(void) { return message; }

void ooc_stop(const char *where) {
  fprintf(stderr, "%s: error: %s\n", where && *where ? where : "fortap", message);
  exit(2);
}

void *ooc_must(void *allocated) {
  if (!allocated) ooc_fail("out of memory"), ooc_stop(NULL);
  return allocated;
}

void ooc_lock(void) {
  if (!lock_depth++) pthread_mutex_lock(&lock);
}

void ooc_unlock(void) {
  if (!--lock_depth) pthread_mutex_unlock(&lock);
}
