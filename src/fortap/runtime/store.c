/* The life of the capture of routines, and its lines in the index. See docs/format.md. */
#include "device.h"
#include "run.h"
#include "unset.h"

#include <errno.h>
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
static fortap_run *own_run, *run; /* they differ if another copy of the runtime began it */
static int64_t pairs_before;      /* keeps the pairs of those copies apart */
static fortap_text store_path, reserved;
static size_t shown_from; /* where the path as the user gave it starts in store_path */
static int64_t fields_in_line;
static atomic_bool stopped;
static bool forked, has_written, is_savepoint, is_start;
static fortap_frame *device_frame; /* of the savepoint being written, if a device is in use */
static size_t whole_length; /* of the line: a fault may cut the next entry short */
static const fortap_backend *backend; /* of the savepoint being written; NULL: native */
static fortap_exported *exported;

static void lock_own(void) {
  if (lock_depth++) return;
  program_errno = errno;
  pthread_mutex_lock(&lock);
}

static void unlock_own(void) {
  if (--lock_depth) return;
  pthread_mutex_unlock(&lock);
  errno = program_errno;
}

/* Goes on from where the last writer stopped, and takes off its last line if it wrote one. */
static void catch_up(void) {
  files.index_size = run->index_size;
  files.index_crc = run->index_crc;
  files.committed = run->committed;
  fortap_files_give_back(&files);
  if (*run->failure) stopped = true;
}

static void take_turn(void) {
  pthread_mutex_lock(&run->lock);
  if (*run->failure) stopped = true;
  if (files.index_size != run->index_size) catch_up();
}

static void end_turn(void) {
  run->index_size = files.index_size;
  run->index_crc = files.index_crc;
  run->committed = files.committed;
  pthread_mutex_unlock(&run->lock);
}

static bool is_writer(void) { return files.data && !forked; }

void fortap_lock(void) {
  lock_own();
  if (lock_depth == 1 && is_writer()) take_turn();
}

void fortap_unlock(void) {
  if (lock_depth == 1 && is_writer()) end_turn();
  unlock_own();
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
          cause, (long long)run->savepoints);
  if (forked) return;
  snprintf(run->failure, sizeof run->failure, "%s", cause);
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

static bool exports(void) { return *settings.backend && !fortap_replaying; }

static bool has_prefix(void) { return *settings.prefix && !fortap_replaying; }

static bool is_selected(void) { return fortap_ranges_hold(&ranks, job.rank < 0 ? 0 : job.rank); }

/* Sets store_path to the directory of the runs. False if there is no memory. */
static bool locate_store(void) {
  const char *store = setting("FORTAP_STORE", settings.store);
  fortap_text_cut(&store_path, 0);
  if (store[0] != '/' && start_directory) {
    fortap_text_add(&store_path, start_directory);
    fortap_text_add(&store_path, "/");
  }
  shown_from = store_path.length;
  fortap_text_add(&store_path, store);
  if (has_prefix() && !exports()) {
    fortap_text_add(&store_path, "/");
    fortap_text_add(&store_path, settings.prefix);
    fortap_text_add(&store_path, ".fortap");
  }
  return !store_path.failed;
}

static void open_store(void);

/* Until the files are made, keeps the run before from being taken for this one. */
static void reserve_run(void) {
  static bool is_done;
  if (is_done || files.data || forked || fortap_replaying || !locate_store()) return;
  is_done = true;
  if (fortap_run_find(store_path.bytes)) {
    open_store();
    return;
  }
  fortap_job_reserve(&job, store_path.bytes, &reserved);
  if (!exports() || !reserved.length) return;
  fortap_export_unlink(store_path.bytes, &settings, job.rank < 0 && settings.rank_from_program ? 0 : job.rank);
}

static int begin_run(void) {
  fortap_text header = {0};
  fortap_text_add(&header, job.rank < 0 ? "" : ",\"parallel\":true");
  if (has_prefix()) fortap_text_quoted(&header, ",\"prefix\":", fortap_string_of(settings.prefix));
  if (exports()) fortap_text_quoted(&header, ",\"backend\":", fortap_string_of(settings.backend));
  int error = header.failed ? ENOMEM : fortap_files_create(&files, &job, store_path.bytes, header.bytes);
  free(header.bytes);
  if (!files.data) return error;
  pthread_mutex_lock(&run->lock);
  run->writers = 1;
  run->exports = exports();
  snprintf(run->name, sizeof run->name, "%s", files.stem.bytes + store_path.length + 1);
  fortap_run_publish(run, store_path.bytes);
  if (error || !exports()) return error;
  fortap_export_unlink(store_path.bytes, &settings, job.rank);
  fortap_export_configure(files.stem.bytes, settings.prefix, job.rank);
  files.mirror = export_line;
  return export_line((fortap_string){files.line.bytes, files.line.length});
}

static int join_run(fortap_run *begun) {
  int error = fortap_files_join(&files, store_path.bytes, begun->name);
  if (error == ENOENT) { /* the program has deleted it */
    *begun->name = '\0';
    fortap_files_close(&files);
    return begin_run();
  }
  run = begun;
  if (error) return error;
  pthread_mutex_lock(&run->lock);
  run->writers++;
  pairs_before = ++run->copies << 40;
  catch_up();
  return 0;
}

static void open_store(void) {
  if (files.data || stopped || forked) return;
  if (!is_selected()) {
    reserve_run(); /* the job may have no rank that is */
    stopped = true;
    return;
  }
  if (!locate_store()) {
    check(ENOMEM);
    return;
  }
  fortap_run *begun = fortap_run_find(store_path.bytes);
  if ((forked = begun && begun->process != getpid())) run = begun;
  else check(begun ? join_run(begun) : begin_run());
  if (files.data && reserved.length) rmdir(reserved.bytes); /* unless it has become a run */
}

bool fortap_forked(void) { return forked; }

/* A forked child shares the parent's files, so it must not write to them. */
static void after_fork(void) {
  forked = true;
  unlock_own();
}

void fortap_store_start(void) {
  fortap_crc32c_start();
  fortap_program_identity(); /* before the program loads more */
  fortap_job_from_environment(&job);
  run = own_run = fortap_run_new();
  start_directory = getcwd(NULL, 0); /* the program may change directory later */
  pthread_atfork(lock_own, unlock_own, after_fork);
}

static void take_settings(const fortap_store_settings *new) {
  settings = *new;
  const char *selected = setting("FORTAP_RANKS", settings.ranks);
  fortap_text_add(&job.identity, selected);
  fortap_text_add(&job.identity, settings.plan);
  if (!fortap_ranges_parse(&ranks, selected, 0)) check(ENOMEM);
}

/* For a library, when it is loaded. Its program may still set FORTAP_STORE before the first call. */
void fortap_store_expect(const fortap_store_settings *new) {
  if (settings.store) return;
  take_settings(new);
  reserve_run();
}

/* Each routine brings the settings that it was built with. The first one decides. */
void fortap_store_configure(const fortap_store_settings *new) {
  if (!settings.store) take_settings(new);
  if (settings.rank_from_program) reserve_run();
  else open_store();
  if (strcmp(settings.plan, new->plan))
    fortap_store_fail("the program mixes objects from two versions of fortap.toml; rebuild all of it");
}

void fortap_store_set_rank(int64_t rank) {
  if (files.data || stopped) return;
  job.rank = rank;
  if (rank < 0) fortap_store_fail("the rank expression gave a negative number");
}

/* What `fortap replay` needs to build the routine again. The launcher defines the flags. */
__attribute__((weak)) extern const char fortap_link_flags[], fortap_manifest[];

void fortap_store_site(const char *site) {
  open_store();
  if (stopped || forked) return;
  fortap_text *line = fortap_files_start_line(&files, "");
  fortap_text_quoted(line, "{\"routine\":", fortap_string_of(site));
  static int lines; /* the manifest is long, and once will do */
  fortap_text libs = {0};
  fortap_text_add(&libs, fortap_link_flags ? fortap_link_flags : "");
  fortap_text_add(&libs, fortap_manifest && !lines++ ? fortap_manifest : "");
  fortap_text_quoted(line, ",\"libs\":", (fortap_string){libs.bytes, libs.length});
  free(libs.bytes);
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
  device_frame = fortap_device_in_use() ? frame : NULL;
  is_start = !at_end;
}

void fortap_store_begin(fortap_string name, fortap_frame *frame) {
  const fortap_text *meta = &frame->meta;
  open_store();
  if (forked && !atomic_exchange(&stopped, true) && is_selected()) {
    run->child_called = true;
    fputs("fortap: warning: calls in a forked child process are not captured.\n", stderr);
  }
  if (run != own_run && (run->exports || exports()))
    fortap_store_fail("libraries that are loaded apart cannot share a Serialbox or NetCDF archive; "
                      "capture natively, and use `fortap convert`");
  fortap_text *line = fortap_files_start_line(&files, "");
  fortap_text_quoted(line, "{\"savepoint\":", name);
  fortap_text_add(line, ",\"meta\":{");
  fortap_text_bytes(line, meta->bytes, meta->length);
  fortap_text_number(line, "},\"pair\":", pairs_before + frame->pair);
  if (!frame->started) fortap_text_quoted(line, ",\"of\":", fortap_string_of(frame->routine));
  start_fields(frame, frame->started);
  is_savepoint = true;
  if (meta->failed || line->failed) check(ENOMEM);
  if (backend && !stopped) check_export(fortap_export_begin(backend, exported, line->bytes));
}

void fortap_store_begin_more(fortap_frame *frame) {
  fortap_text_number(fortap_files_start_line(&files, ""), "{\"more\":", pairs_before + frame->pair);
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
  uint32_t image;
  if (is_start && fortap_initial_crc(array, &image)) fortap_text_number(line, ",\"image\":", member->object ? 0 : image);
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
  fetched.reason = fortap_string_of(fortap_device_choose(device_frame, &fetched.array, &copy));
  if (fetched.reason.length) add_entry(&fetched, NULL, "");
  else add_data(member, copy ? &fetched : member);
  free(copy);
}

void fortap_store_member(const fortap_member *member) {
  if (stopped) return;
  if (member->reason.length || member->object) add_entry(member, NULL, "");
  else if (device_frame) add_from_device(member);
  else add_data(member, member);
}

void fortap_store_commit(void) {
  fortap_text_add(&files.line, "]}");
  if (!stopped) check(fortap_files_commit(&files));
  if (!stopped) run->savepoints += is_savepoint;
}

/* The last copy of the runtime to leave ends the index. Its library may be opened again, so the
   run does not count that line. */
static void write_end(void) {
  fortap_files before = files;
  if (!run->writers && files.index_size) check(fortap_files_write_end(&files, *run->failure ? run->failure : NULL));
  files.index_size = before.index_size;
  files.index_crc = before.index_crc;
}

static void leave_run(void) {
  if (run->child_called || own_run->child_called)
    fortap_store_fail("a forked child process made a selected call; select only calls that the parent makes");
  bool was_stopped = stopped;
  run->writers--;
  write_end(); /* a NetCDF file holds that line too */
  fortap_export_close();
  check(fortap_library_error);
  if (stopped && !was_stopped) write_end();
  has_written = !stopped && !run->writers;
  end_turn();
  fortap_files_close(&files);
}

/* Not in fortap_finish: a library that is closed calls that too, in whichever copy it is bound to. */
__attribute__((destructor(102))) static void close_store(void) {
  fortap_lock();
  if (settings.store && (job.rank < 0 || !settings.rank_from_program)) open_store(); /* an empty run */
  if (is_writer()) leave_run();
  stopped = true;
  fortap_unlock();
}

void fortap_store_close(void) { close_store(); }

bool fortap_store_finish(fortap_text *summary) {
  if (forked) return false;
  if (!settings.store) return job.rank < 0;
  if (has_written || (files.data && !stopped)) {
    fortap_text_add(summary, "fortap: ");
    if (job.rank >= 0) {
      fortap_text_add(summary, "rank ");
      fortap_text_integer(summary, job.rank);
      fortap_text_add(summary, " ");
    }
    fortap_text_add(summary, "wrote ");
    fortap_text_integer(summary, run->savepoints);
    fortap_text_add(summary, run->savepoints == 1 ? " savepoint to " : " savepoints to ");
    fortap_text_add(summary, store_path.bytes + shown_from);
    fortap_text_add(summary, "/");
    fortap_text_bytes(summary, run->name, strcspn(run->name, "/"));
    fortap_text_add(summary, "\n");
  }
  if (job.rank > 0) return job.rank == ranks.first;
  if (!fortap_ranges_hold(&ranks, 0) && job.size <= ranks.first)
    fortap_text_add(summary, "fortap: warning: no rank of this job is selected for capture.\n");
  return fortap_ranges_hold(&ranks, 0) || job.size <= ranks.first;
}
