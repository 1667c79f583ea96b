/* The index file and the life of a capture. The format is in docs/format.md. */
#include "fortap.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int lock_depth; /* the program may exit in the middle of a savepoint */
static _Thread_local int program_errno;

static fortap_store_settings settings;
static fortap_job job;
static fortap_ranges ranks;
static char *start_directory;
static fortap_text stem, line, failure;
static size_t shown_from; /* where the path as the user gave it starts in `stem` */
static int index_file = -1;
static uint64_t index_size, committed_data;
static uint32_t index_crc;
static int64_t savepoints, fields_in_line;
static atomic_bool stopped;
static bool forked, is_savepoint;
static size_t whole_length; /* of the line: a fault may cut the next entry short */

void fortap_lock(void) {
  if (lock_depth++) return;
  program_errno = errno;
  pthread_mutex_lock(&lock);
}

void fortap_unlock(void) {
  if (--lock_depth) return;
  pthread_mutex_unlock(&lock);
  errno = program_errno;
}

bool fortap_store_stopped(void) { return atomic_load_explicit(&stopped, memory_order_relaxed); }

static const char *setting(const char *variable, const char *built_in) {
  const char *value = getenv(variable);
  return value && *value ? value : built_in;
}

static int write_line(void) {
  uint32_t crc = fortap_crc32c(0, line.bytes, line.length);
  fortap_text_add(&line, " ");
  fortap_text_hex(&line, (unsigned char[]){crc >> 24, crc >> 16 & 255, crc >> 8 & 255, crc & 255}, 4);
  fortap_text_add(&line, "\n");
  int error = line.failed ? ENOMEM : fortap_write_at(index_file, line.bytes, line.length, index_size);
  if (error) return error;
  index_crc = fortap_crc32c(index_crc, line.bytes, line.length);
  index_size += line.length;
  return 0;
}

static void start_line(const char *text) {
  line.length = 0;
  line.failed = false;
  fortap_text_add(&line, text);
}

static void add_number(const char *before, int64_t number) {
  fortap_text_add(&line, before);
  fortap_text_integer(&line, number);
}

void fortap_store_fail(const char *cause) {
  if (atomic_exchange(&stopped, true)) return;
  fprintf(stderr, "fortap: warning: cannot capture to %s: %s. The program goes on; the capture is "
          "incomplete (savepoints kept: %lld).\n", setting("FORTAP_STORE", settings.store ? settings.store : "the store"),
          cause, (long long)savepoints);
  fortap_text_add(&failure, cause);
  /* Give back the space of the unfinished savepoint: the program may need it. */
  fortap_data_cut(committed_data);
  if (index_file >= 0) (void)!ftruncate(index_file, (off_t)index_size);
}

static void check(int error) {
  if (error) fortap_store_fail(strerror(error));
}

static void open_store(void) {
  if (index_file >= 0 || stopped) return;
  if (!fortap_ranges_hold(&ranks, job.rank < 0 ? 0 : job.rank)) {
    stopped = true;
    return;
  }
  const char *store = setting("FORTAP_STORE", settings.store);
  if (store[0] != '/' && start_directory) {
    fortap_text_add(&stem, start_directory);
    fortap_text_add(&stem, "/");
    shown_from = stem.length;
  }
  fortap_text_add(&stem, store);
  fortap_text_add(&stem, "/");
  index_file = stem.failed ? -ENOMEM : fortap_job_claim(&job, stem.bytes, &stem);
  fortap_text_add(&stem, ".data");
  check(index_file < 0 ? -index_file : stem.failed ? ENOMEM : fortap_data_open(stem.bytes));
  if (stopped) return;
  *strrchr(stem.bytes, '/') = '\0';
  start_line("{\"format\":\"fortap\",\"version\":2,\"byte_order\":");
  fortap_text_add(&line, *(const char *)&(int){1} ? "\"little\"" : "\"big\"");
  add_number(",\"rank\":", job.rank < 0 ? 0 : job.rank);
  fortap_text_add(&line, "}");
  check(write_line());
}

/* A forked child shares the parent's files, so it must not write to them. */
static void after_fork(void) {
  forked = true;
  fortap_unlock();
}

void fortap_store_start(void) {
  fortap_crc32c_start();
  fortap_job_from_environment(&job);
  start_directory = getcwd(NULL, 0); /* the program may change directory later */
  pthread_atfork(fortap_lock, fortap_unlock, after_fork);
}

/* Each routine brings the settings that it was built with. The first one called decides. */
void fortap_store_configure(const fortap_store_settings *new) {
  if (settings.store) {
    if (strcmp(settings.plan, new->plan))
      fortap_store_fail("the program mixes objects from two versions of fortap.toml; rebuild all of it");
    return;
  }
  settings = *new;
  const char *selected = setting("FORTAP_RANKS", settings.ranks);
  fortap_text_add(&job.identity, selected);
  fortap_text_add(&job.identity, settings.plan);
  if (!fortap_ranges_parse(&ranks, selected, 0)) check(ENOMEM);
  if (!settings.rank_from_program) open_store();
}

void fortap_store_set_rank(int64_t rank) {
  if (index_file >= 0 || stopped) return;
  job.rank = rank;
  if (rank < 0) fortap_store_fail("the rank expression gave a negative number");
}

static void add_string(const char *before, fortap_string string) {
  fortap_text_add(&line, before);
  fortap_text_json(&line, string);
}

/* What `fortap replay` needs to build the routine again. The launcher defines the flags. */
__attribute__((weak)) extern const char fortap_link_flags[];

void fortap_store_site(const char *site) {
  if (forked) return;
  open_store();
  if (stopped) return;
  start_line("");
  add_string("{\"routine\":", fortap_string_of(site));
  add_string(",\"libs\":", fortap_string_of(fortap_link_flags ? fortap_link_flags : ""));
  add_string(",\"program\":", fortap_string_of(fortap_program_identity()));
  add_number(",\"mpi_size\":", fortap_mpi_size());
  fortap_text_add(&line, "}");
  check(write_line());
}

static void start_fields(void) {
  fortap_text_add(&line, ",\"fields\":[");
  fields_in_line = 0;
  whole_length = line.length;
}

void fortap_store_begin(fortap_string name, const fortap_frame *frame) {
  const fortap_text *meta = &frame->meta;
  if (forked && !atomic_exchange(&stopped, true))
    fputs("fortap: warning: calls in a forked child process are not captured.\n", stderr);
  open_store();
  if (meta->failed) check(ENOMEM);
  start_line("");
  add_string("{\"savepoint\":", name);
  fortap_text_add(&line, ",\"meta\":{");
  fortap_text_bytes(&line, meta->bytes, meta->length);
  add_number("},\"pair\":", frame->pair);
  if (!frame->started) add_string(",\"of\":", fortap_string_of(frame->routine));
  start_fields();
  is_savepoint = true;
}

void fortap_store_begin_more(int64_t pair) {
  start_line("");
  add_number("{\"more\":", pair);
  start_fields();
  is_savepoint = false;
}

static void add_list(const char *before, const int64_t *numbers, int count) {
  fortap_text_add(&line, before);
  for (int i = 0; i < count; i++) add_number(i ? "," : "", numbers[i]);
  fortap_text_add(&line, "]");
}

static void add_memory(const fortap_member *member, const fortap_extent *extent) {
  static const char *roles[] = {"allocatable", "pointer", "argument"};
  const fortap_array *array = &member->array;
  fortap_stream stream;
  fortap_stream_of(&stream, array);
  if (member->object) add_string(",\"object\":", fortap_string_of(member->object->name));
  else add_string(",\"type\":", fortap_string_of(member->type));
  add_number(",\"size\":", (int64_t)array->element_size);
  add_list(",\"shape\":[", array->extent, array->rank);
  add_list(",\"lower\":[", array->lower, array->rank);
  if (!member->object) {
    add_number(",\"at\":", (int64_t)extent->offset);
    add_number(",\"crc\":", extent->crc);
  }
  add_number(",\"address\":", (int64_t)(uintptr_t)array->address);
  if (stream.rank) add_list(",\"strides\":[", array->stride, array->rank);
  for (int i = 0; i < 3; i++)
    if (fortap_has_word(member->traits, roles[i])) add_string(",\"role\":", fortap_string_of(roles[i]));
  if (fortap_has_word(member->traits, "apart")) fortap_text_add(&line, ",\"apart\":true");
  if (fortap_initial_of(member->traits).length) add_string(",\"initial\":", fortap_initial_of(member->traits));
  if (member->same) add_string(",\"same\":", fortap_string_of(member->same));
  if (member->alias) add_string(",\"as\":", fortap_string_of(member->alias));
}

static void add_entry(const fortap_member *member, const fortap_extent *extent) {
  fortap_text_cut(&line, whole_length);
  add_string(fields_in_line ? ",{\"name\":" : "{\"name\":", member->name);
  if (member->reason.length) add_string(",\"missing\":", member->reason);
  else add_memory(member, extent);
  fortap_text_add(&line, member->view == FORTAP_HIDDEN ? ",\"hidden\":true}" : "}");
  fields_in_line++;
  whole_length = line.length;
}

static void add_together(const fortap_batch *batch) {
  fortap_extent extents[FORTAP_MOST_TOGETHER];
  if (!stopped) check(fortap_data_add_together(batch->streams, extents, batch->count, batch->steps));
  for (int i = 0; i < batch->count && !stopped; i++) add_entry(&batch->members[i], &extents[i]);
}

void fortap_store_member(const fortap_member *member) {
  fortap_stream stream;
  fortap_extent extent;
  if (!stopped && !member->reason.length && !member->object) {
    fortap_stream_of(&stream, &member->array);
    if (fortap_batch_join(member, &stream, add_together)) return;
    if (!stopped) check(fortap_data_add(&stream, &extent));
  }
  if (!stopped) add_entry(member, &extent);
}

/* Data first, then the line that names it: the index never points at what is not there. */
void fortap_store_commit(void) {
  if (!stopped) check(fortap_data_flush());
  fortap_text_add(&line, "]}");
  if (!stopped) check(write_line());
  if (stopped) return;
  committed_data = fortap_data_size();
  savepoints += is_savepoint;
}

static void write_last_line(void) {
  start_line("{\"end\":true");
  add_number(",\"index_crc\":", index_crc);
  add_number(",\"data_size\":", (int64_t)committed_data);
  if (failure.length) {
    fortap_text_add(&line, ",\"error\":");
    fortap_text_json(&line, (fortap_string){failure.bytes, failure.length});
  }
  fortap_text_add(&line, "}");
  check(write_line());
}

bool fortap_store_finish(fortap_text *summary) {
  if (forked) return false;
  if (!settings.store) return job.rank < 0;
  if (job.rank < 0) open_store(); /* an empty run, so that an older one is not taken for this */
  fortap_data_cut(committed_data); /* gives back what was reserved */
  if (index_size) write_last_line();
  if (index_size && !stopped) {
    fortap_text_add(summary, "fortap: ");
    if (job.rank >= 0) {
      fortap_text_add(summary, "rank ");
      fortap_text_integer(summary, job.rank);
      fortap_text_add(summary, " ");
    }
    fortap_text_add(summary, "wrote ");
    fortap_text_integer(summary, savepoints);
    fortap_text_add(summary, savepoints == 1 ? " savepoint to " : " savepoints to ");
    fortap_text_add(summary, stem.bytes + shown_from);
    fortap_text_add(summary, "\n");
  }
  stopped = true;
  if (job.rank > 0) return job.rank == ranks.first;
  if (!fortap_ranges_hold(&ranks, 0) && job.size <= ranks.first)
    fortap_text_add(summary, "fortap: warning: no rank of this job is selected for capture.\n");
  return fortap_ranges_hold(&ranks, 0) || job.size <= ranks.first;
}
