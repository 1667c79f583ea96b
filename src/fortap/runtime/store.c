/* The life of the capture of routines, and its lines in the index. See docs/format.md. */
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
static fortap_files files;
static fortap_text failure;
static size_t shown_from; /* where the path as the user gave it starts in the files' */
static int64_t savepoints, fields_in_line;
static atomic_bool stopped;
static bool forked, is_savepoint, on_device;
static size_t whole_length; /* of the line: a fault may cut the next entry short */
static const fortap_backend *backend; /* of the savepoint being written; NULL: native */
static fortap_exported *exported;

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

void fortap_store_fail(const char *cause) {
  if (atomic_exchange(&stopped, true)) return;
  fprintf(stderr, "fortap: warning: cannot capture to %s: %s. The program goes on; the capture is "
          "incomplete (savepoints kept: %lld).\n", setting("FORTAP_STORE", settings.store ? settings.store : "the store"),
          cause, (long long)savepoints);
  fortap_text_add(&failure, cause);
  fortap_files_give_back(&files);
}

static void check(int error) {
  if (error) fortap_store_fail(strerror(error));
}

static void check_export(const char *problem) {
  if (problem) fortap_store_fail(problem);
}

/* The library flushes here, so that the index never names data that it still holds back. */
static int export_line(fortap_string line) {
  bool was_stopped = stopped; /* then this is the last line, which says why */
  check_export(fortap_export_line(line));
  return stopped && !was_stopped ? ECANCELED : 0;
}

static void open_store(void) {
  if (files.data || stopped) return;
  if (!fortap_ranges_hold(&ranks, job.rank < 0 ? 0 : job.rank)) {
    stopped = true;
    return;
  }
  const char *store = setting("FORTAP_STORE", settings.store);
  bool exports = *settings.backend && !fortap_replaying, has_prefix = *settings.prefix && !fortap_replaying;
  fortap_text path = {0}, header = {0};
  if (store[0] != '/' && start_directory) {
    fortap_text_add(&path, start_directory);
    fortap_text_add(&path, "/");
  }
  shown_from = path.length;
  fortap_text_add(&path, store);
  if (has_prefix && !exports) {
    fortap_text_add(&path, "/");
    fortap_text_add(&path, settings.prefix);
    fortap_text_add(&path, ".fortap");
  }
  fortap_text_add(&header, job.rank < 0 ? "" : ",\"parallel\":true");
  if (has_prefix) fortap_text_quoted(&header, ",\"prefix\":", fortap_string_of(settings.prefix));
  if (exports) fortap_text_quoted(&header, ",\"backend\":", fortap_string_of(settings.backend));
  int error = path.failed || header.failed ? ENOMEM : fortap_files_create(&files, &job, path.bytes, header.bytes);
  if (!error && exports) {
    fortap_export_configure(files.stem.bytes, settings.prefix, job.rank);
    files.mirror = export_line;
    error = export_line((fortap_string){files.line.bytes, files.line.length});
  }
  check(error);
  free(path.bytes);
  free(header.bytes);
}

bool fortap_forked(void) { return forked; }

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
  if (files.data || stopped) return;
  job.rank = rank;
  if (rank < 0) fortap_store_fail("the rank expression gave a negative number");
}

/* What `fortap replay` needs to build the routine again. The launcher defines the flags. */
__attribute__((weak)) extern const char fortap_link_flags[];

void fortap_store_site(const char *site) {
  if (forked) return;
  open_store();
  if (stopped) return;
  fortap_text *line = fortap_files_start_line(&files, "");
  fortap_text_quoted(line, "{\"routine\":", fortap_string_of(site));
  fortap_text_quoted(line, ",\"libs\":", fortap_string_of(fortap_link_flags ? fortap_link_flags : ""));
  fortap_text_quoted(line, ",\"program\":", fortap_string_of(fortap_program_identity()));
  fortap_text_number(line, ",\"mpi_size\":", fortap_mpi_size());
  fortap_text_add(line, "}");
  check(fortap_files_write_line(&files));
}

static void start_fields(fortap_frame *frame, bool at_end) {
  fortap_text_add(&files.line, ",\"fields\":[");
  fields_in_line = 0;
  whole_length = files.line.length;
  backend = frame->plan->backend.sink && !fortap_replaying ? &frame->plan->backend : NULL;
  exported = &frame->exported[at_end];
  on_device = frame->on_device;
}

void fortap_store_begin(fortap_string name, fortap_frame *frame) {
  const fortap_text *meta = &frame->meta;
  if (forked && !atomic_exchange(&stopped, true))
    fputs("fortap: warning: calls in a forked child process are not captured.\n", stderr);
  open_store();
  fortap_text *line = fortap_files_start_line(&files, "");
  fortap_text_quoted(line, "{\"savepoint\":", name);
  fortap_text_add(line, ",\"meta\":{");
  fortap_text_bytes(line, meta->bytes, meta->length);
  fortap_text_number(line, "},\"pair\":", frame->pair);
  if (!frame->started) fortap_text_quoted(line, ",\"of\":", fortap_string_of(frame->routine));
  start_fields(frame, frame->started);
  is_savepoint = true;
  if (meta->failed || line->failed) check(ENOMEM);
  if (backend && !stopped) check_export(fortap_export_begin(backend, exported, line->bytes));
}

void fortap_store_begin_more(fortap_frame *frame) {
  fortap_text_number(fortap_files_start_line(&files, ""), "{\"more\":", frame->pair);
  start_fields(frame, false);
  is_savepoint = false;
}

void fortap_store_release(fortap_frame *frame) {
  if (!frame->plan->backend.sink) return;
  fortap_lock();
  for (int i = 0; i < 2; i++) fortap_export_release(&frame->plan->backend, &frame->exported[i]);
  fortap_unlock();
}

static void add_memory(fortap_text *line, const fortap_member *member) {
  static const char *roles[] = {"allocatable", "pointer", "argument"};
  const fortap_array *array = &member->array;
  fortap_stream stream;
  fortap_stream_of(&stream, array);
  fortap_text_number(line, ",\"address\":", (int64_t)(uintptr_t)array->address);
  if (stream.rank) fortap_text_list(line, ",\"strides\":[", array->stride, array->rank);
  for (int i = 0; i < 3; i++)
    if (fortap_has_word(member->traits, roles[i])) fortap_text_quoted(line, ",\"role\":", fortap_string_of(roles[i]));
  if (fortap_has_word(member->traits, "apart")) fortap_text_add(line, ",\"apart\":true");
  fortap_string initial = fortap_initial_of(member->traits);
  if (initial.length) fortap_text_quoted(line, ",\"initial\":", initial);
  if (member->same) fortap_text_quoted(line, ",\"same\":", fortap_string_of(member->same));
  if (member->alias) fortap_text_quoted(line, ",\"as\":", fortap_string_of(member->alias));
}

/* The bytes are at `extent` in the data file, or else where `place` says. */
static void add_entry(const fortap_member *member, const fortap_extent *extent, const char *place) {
  fortap_text *line = &files.line;
  fortap_text_cut(line, whole_length);
  fortap_text_quoted(line, fields_in_line ? ",{\"name\":" : "{\"name\":", member->name);
  if (member->reason.length) {
    fortap_text_quoted(line, ",\"missing\":", member->reason);
  } else {
    if (member->object) fortap_text_quoted(line, ",\"object\":", fortap_string_of(member->object->name));
    else fortap_text_quoted(line, ",\"type\":", fortap_string_of(member->type));
    fortap_add_layout(line, &member->array);
    if (extent) fortap_text_number(line, ",\"at\":", (int64_t)extent->offset);
    if (extent) fortap_text_number(line, ",\"crc\":", extent->crc);
    fortap_text_add(line, place);
    add_memory(line, member);
  }
  fortap_text_add(line, member->view == FORTAP_HIDDEN ? ",\"hidden\":true}" : "}");
  fields_in_line++;
  whole_length = line->length;
}

static void add_together(const fortap_batch *batch) {
  fortap_extent extents[FORTAP_MOST_TOGETHER];
  if (!stopped) check(fortap_data_add_together(files.data, batch->streams, extents, batch->count, batch->steps));
  for (int i = 0; i < batch->count && !stopped; i++) add_entry(&batch->members[i], &extents[i], "");
}

/* False if the library does not take it. */
static bool export_member(const fortap_member *member, const fortap_member *data) {
  static fortap_text place;
  if (!backend) return false;
  fortap_text_cut(&place, 0);
  check_export(fortap_export_field(backend, exported, data, &place));
  if (place.length && !stopped) add_entry(member, NULL, place.bytes);
  return place.length || stopped;
}

/* `data` is the member itself, or its copy from a device. */
static void add_data(const fortap_member *member, const fortap_member *data) {
  fortap_stream stream;
  fortap_extent extent;
  if (export_member(member, data)) return;
  fortap_stream_of(&stream, &data->array);
  if (data == member && fortap_batch_join(member, &stream, add_together)) return;
  if (!stopped) check(fortap_data_add(files.data, &stream, &extent));
  if (!stopped) add_entry(member, &extent, "");
}

static void add_from_device(const fortap_member *member) {
  fortap_member fetched = *member;
  char *copy = NULL;
  fetched.reason = fortap_string_of(fortap_device_fetch(&fetched.array, &copy));
  if (fetched.reason.length) add_entry(&fetched, NULL, "");
  else add_data(member, copy ? &fetched : member);
  free(copy);
}

void fortap_store_member(const fortap_member *member) {
  if (stopped) return;
  if (member->reason.length || member->object) add_entry(member, NULL, "");
  else if (on_device) add_from_device(member);
  else add_data(member, member);
}

void fortap_store_commit(void) {
  fortap_text_add(&files.line, "]}");
  if (!stopped) check(fortap_files_commit(&files));
  if (!stopped) savepoints += is_savepoint;
}

bool fortap_store_finish(fortap_text *summary) {
  if (forked) return false;
  if (!settings.store) return job.rank < 0;
  if (job.rank < 0) open_store(); /* an empty run, so that an older one is not taken for this */
  if (files.index_size) check(fortap_files_write_end(&files, failure.bytes));
  fortap_export_close();
  if (files.index_size && !stopped) {
    *strrchr(files.stem.bytes, '/') = '\0';
    fortap_text_add(summary, "fortap: ");
    if (job.rank >= 0) {
      fortap_text_add(summary, "rank ");
      fortap_text_integer(summary, job.rank);
      fortap_text_add(summary, " ");
    }
    fortap_text_add(summary, "wrote ");
    fortap_text_integer(summary, savepoints);
    fortap_text_add(summary, savepoints == 1 ? " savepoint to " : " savepoints to ");
    fortap_text_add(summary, files.stem.bytes + shown_from);
    fortap_text_add(summary, "\n");
  }
  stopped = true;
  if (job.rank > 0) return job.rank == ranks.first;
  if (!fortap_ranges_hold(&ranks, 0) && job.size <= ranks.first)
    fortap_text_add(summary, "fortap: warning: no rank of this job is selected for capture.\n");
  return fortap_ranges_hold(&ranks, 0) || job.size <= ranks.first;
}
