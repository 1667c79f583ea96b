/* OPEN and CLOSE. A connection and an array find each other by the file's name, whichever comes first. */
#include "outofcore.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

ooc_connection *ooc_connections;

static struct scratch {
  struct scratch *next;
  char *path;
} *scratches; /* to remove when the program ends */

const fortap_job *ooc_job(void) {
  static fortap_job job;
  if (!job.size) fortap_job_from_environment(&job);
  if (job.rank < 0 || job.size < 1) job.rank = 0, job.size = 1;
  return &job;
}

ooc_connection *ooc_connection_on(int64_t unit) {
  ooc_connection *c = ooc_connections;
  while (c && c->unit != unit) c = c->next;
  return c;
}

static ooc_connection *connection_to(const char *path) {
  ooc_connection *c = ooc_connections;
  while (c && strcmp(c->path, path)) c = c->next;
  return c;
}

/* For an array that has just got its place. */
bool ooc_connect(ooc_region *region) {
  ooc_connection *c = connection_to(region->array->path);
  return !c || ooc_attach(c, region);
}

static void set_scratch(const char *path, bool is_scratch) {
  for (struct scratch *each = scratches; each; each = each->next)
    if (strcmp(each->path, path) == 0) *each->path = '\0';
  if (!is_scratch) return;
  struct scratch *new = ooc_must(malloc(sizeof *new));
  *new = (struct scratch){scratches, ooc_must(strdup(path))};
  scratches = new;
}

static void discard(ooc_connection *c) {
  if (c->data >= 0) close(c->data);
  free(c->stored.type.bytes);
  free(c->wanted.type.bytes);
  free(c->path);
  free(c);
}

typedef enum { AS_OPENED, KEEP, DELETE, ABANDON } ending;

static bool disconnect(ooc_connection *c, ending how) {
  ooc_connection **link = &ooc_connections;
  while (*link != c) link = &(*link)->next;
  *link = c->next;
  if (how != ABANDON) ooc_detach(c->region);
  else if (c->region) c->region->connection = NULL;
  if (how == KEEP) c->stored.is_scratch = false, set_scratch(c->path, false);
  bool has_array = c->data >= 0, done = !has_array || how >= DELETE || ooc_store(c);
  bool is_clean = has_array ? done && how != ABANDON && (how != DELETE || c->is_local) : !c->was_unclean;
  done &= ooc_leave(c, is_clean);
  if (how == DELETE) ooc_remove_unused(c->path);
  if (done && !has_array && how < DELETE && (c->is_new || !c->was_asked))
    done = ooc_fail("no array was tied to %s while it was open. Name it in an OUT-OF-CORE directive, and allocate that array "
                    "in a file that fortap rewrites.", c->path);
  discard(c);
  return done;
}

static pid_t opener;

/* After an error, the arrays are as far as the program got, which is not a clean state. */
static void at_end(int status, void *unused) {
  (void)unused;
  if (getpid() != opener) return;
  ooc_lock();
  bool done = true;
  while (ooc_connections) {
    ooc_connection *c = ooc_connections;
    if (status && !c->is_new) set_scratch(c->path, false); /* the next try will need its input */
    bool is_lost = status || c->data < 0 || (c->is_scratch && !c->is_local);
    if (disconnect(c, is_lost ? ABANDON : AS_OPENED)) continue;
    fprintf(stderr, "fortap: error: %s\n", ooc_message());
    done = false;
  }
  for (const struct scratch *each = scratches; each; each = each->next)
    if (*each->path) ooc_remove_unused(each->path);
  ooc_unlock();
  if (!done) exit(2);
}

#ifdef __GLIBC__
#define AT_END() on_exit(at_end, NULL)
#else
static void at_any_end(void) { at_end(0, NULL); }
#define AT_END() atexit(at_any_end)
#endif

/* The position of a word among those allowed; -1 if none is given; -2 for another. */
static int choice(const char *specifier, const char *word, const char *allowed) {
  int position = 0;
  if (!*word) return -1;
  for (const char *at = allowed; *at; at += strspn(at, ", "), position++) {
    size_t length = strcspn(at, ",");
    if (length == strlen(word) && strncasecmp(at, word, length) == 0) return position;
    at += length;
  }
  ooc_fail("%s='%s' is not possible for an out-of-core array. Give one of: %s.", specifier, word, allowed);
  return -2;
}

static int status_of(const char *word) {
  return choice("STATUS", word, "OLDPERSISTENT, NEWPERSISTENT, OLDSCRATCH, NEWSCRATCH, OLDTEMPORARY, NEWTEMPORARY");
}

bool fortap_ooc_is_status(const char *word) { return status_of(word) >= 0; }

bool fortap_ooc_holds_unit(int64_t unit); /* in Fortran */

/* An ordinary OPEN or CLOSE of the unit, which fortap does not see, ends its connection too. */
static void close_replaced(void) {
  for (ooc_connection *c = ooc_connections, *next; c; c = next) {
    next = c->next;
    if (!fortap_ooc_holds_unit(c->unit) && !disconnect(c, AS_OPENED)) ooc_stop(NULL);
  }
}

bool fortap_ooc_is_open(int64_t unit) {
  ooc_lock();
  if (ooc_connection_on(unit)) close_replaced();
  bool is_open = ooc_connection_on(unit);
  ooc_unlock();
  return is_open;
}

/* The whole array's bounds come from the old file, from SHAPE=, or from the template. */
static bool find_local_view(ooc_connection *c, int rank, const int64_t *shape) {
  const ooc_array *array = ooc_arrays;
  while (array && strcmp(array->path, c->path)) array = array->next;
  if (!array || !array->template_rank)
    return ooc_fail("VIEW='LOCAL' needs an array with a distribution that is tied to %s, and that the OPEN can see", c->path);
  ooc_distribution *local = &c->local;
  if (!c->is_new) *local = c->stored.distribution;
  if (c->is_new) local->rank = rank ? rank : array->rank;
  if (local->rank != array->rank) return ooc_fail("%s has the wrong shape for %s: its rank is %d, not %d", array->name, c->path, array->rank, local->rank);
  for (int d = 0; c->is_new && d < local->rank; d++) {
    const ooc_directed *t = array->template, *end = t + array->template_rank;
    while (t < end && !(t->dimension == d + 1 && t->has_bounds && t->stride == 1 && t->offset == (t->is_relative ? t->lower : 0))) t++;
    if (t == end && !rank) return ooc_fail("VIEW='LOCAL' needs the shape of all of %s. Give SHAPE=, or align it with a template of that shape.", array->name);
    local->lower[d] = rank ? 1 : t->lower;
    local->extent[d] = rank ? shape[d] : t->upper - t->lower + 1;
    if (local->extent[d] < 0) local->extent[d] = 0;
  }
  if (!ooc_distribute(local, array)) return false;
  return ooc_processor_count(local) == ooc_job()->size ||
         ooc_fail("%s (%s) is distributed over %lld processors, but VIEW='LOCAL' needs one for each of the %lld ranks", array->name, array->where,
                  (long long)ooc_processor_count(local), (long long)ooc_job()->size);
}

typedef struct {
  int64_t unit, recovers, rank, shape[OOC_RANK];
} numbers;

static bool open_array(const numbers *given, const char *file, const char *status, const char *form, const char *action, const char *layout, const char *view) {
  int kind, is_read, chosen, is_local;
  if ((kind = status_of(*status ? status : "UNKNOWN")) < 0 || choice("FORM", form, "UNFORMATTED") < -1 || (is_read = choice("ACTION", action, "READWRITE, READ")) < -1 ||
      (chosen = choice("LAYOUT", layout, "GLOBAL, SECTIONS, PER_PROCESSOR")) < -1 || (is_local = choice("VIEW", view, "GLOBAL, LOCAL")) < -1)
    return false;
  if (!*file || strlen(file) > PATH_MAX / 2) return ooc_fail("an out-of-core OPEN needs FILE=, with a name of at most %d bytes", PATH_MAX / 2);
  if (kind % 2 && is_read > 0) return ooc_fail("a new array cannot have ACTION='READ'");
  if (given->rank > OOC_RANK) return ooc_fail("SHAPE= has more than %d extents", OOC_RANK);
  close_replaced();
  ooc_connection *c = ooc_connection_on(given->unit);
  if (c && !disconnect(c, AS_OPENED)) return false;
  const char *asked = getenv("FORTAP_RECOVER");
  c = ooc_must(calloc(1, sizeof *c));
  c->unit = given->unit, c->path = ooc_absolute(file), c->layout = chosen, c->lock = c->data = -1;
  c->is_new = kind % 2, c->is_scratch = kind > 1, c->is_read_only = is_read > 0, c->is_local = is_local > 0;
  c->recovers = given->recovers || (asked && *asked && *asked != '0');
  bool done = *c->path == '/' && strlen(c->path) < PATH_MAX ? true : ooc_fail("cannot open %s: there is no such directory", file);
  if (done && connection_to(c->path)) done = ooc_fail("%s is open on unit %lld already", c->path, (long long)connection_to(c->path)->unit);
  done = done && (c->is_new ? ooc_may_be_new(c) : ooc_enter(c)) && (!c->is_local || find_local_view(c, (int)given->rank, given->shape));
  for (ooc_region *region = ooc_regions; done && region && !c->region; region = region->next)
    if (region->array && !region->connection && strcmp(region->array->path, c->path) == 0) done = ooc_attach(c, region);
  if (!done) {
    ooc_leave(c, !c->was_unclean && !c->is_new);
    discard(c);
    return false;
  }
  if (!opener) opener = getpid(), AT_END();
  set_scratch(c->path, c->is_scratch);
  c->next = ooc_connections;
  ooc_connections = c;
  return true;
}

static _Thread_local int64_t last_unit;

int64_t fortap_ooc_unit(void) { return last_unit; }

/* A scratch file serves as well as a new one. */
static bool pass_over(const char *file, const char *status) {
  return strncasecmp(status, "NEW", 3) == 0 || ooc_fail("a replay cannot open %s, as it holds only what was captured", file);
}

bool fortap_ooc_open_array(const numbers *given, const char *file, const char *status, const char *form, const char *action, const char *layout, const char *view) {
  last_unit = given->unit;
  ooc_lock();
  bool done = ooc_is_replay() ? pass_over(file, status) : open_array(given, file, status, form, action, layout, view);
  ooc_unlock();
  return done;
}

bool fortap_ooc_close_array(int64_t unit, const char *status) {
  int how = choice("STATUS", status, "KEEP, DELETE");
  ooc_lock();
  ooc_connection *c = ooc_connection_on(unit);
  bool done = how > -2 && (how != 1 || !c->is_read_only || ooc_fail("%s is open with ACTION='READ', so it cannot be deleted", c->path)) && disconnect(c, (ending)(how + 1));
  ooc_unlock();
  return done;
}
