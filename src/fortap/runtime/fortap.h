/* What the runtime's C files share. The Fortran interface is in fortap_runtime.f90. */
#ifndef FORTAP_H
#define FORTAP_H

#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

static inline int64_t fortap_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* text.c: a growing string. After a failed allocation it only sets `failed`. */
typedef struct {
  char *bytes;
  size_t length, capacity;
  bool failed;
} fortap_text;

typedef struct {
  const char *bytes;
  size_t length;
} fortap_string;

void fortap_text_bytes(fortap_text *text, const char *bytes, size_t length);
void fortap_text_add(fortap_text *text, const char *string);
void fortap_text_integer(fortap_text *text, int64_t value);
void fortap_text_hex(fortap_text *text, const void *bytes, size_t length);
void fortap_text_json(fortap_text *text, fortap_string string);
void fortap_text_number(fortap_text *text, const char *before, int64_t value);
void fortap_text_quoted(fortap_text *text, const char *before, fortap_string string);
void fortap_text_list(fortap_text *text, const char *before, const int64_t *numbers, int count);
void fortap_text_cut(fortap_text *text, size_t length);
fortap_string fortap_string_of(const char *string);
bool fortap_string_is(fortap_string string, const char *other);
bool fortap_has_word(fortap_string words, const char *word);
fortap_string fortap_initial_of(fortap_string traits);
uint64_t fortap_string_key(fortap_string string);
char *fortap_site_value(const char *text, const char *key);

/* table.c: a hash table from 64-bit keys to two words. Not locked. */
typedef struct {
  uint64_t key;
  union {
    uint64_t number;
    void *pointer;
  };
  _Atomic uint64_t count;
} fortap_slot;

typedef struct {
  fortap_slot *slots;
  size_t capacity, used;
} fortap_table;

static inline uint64_t fortap_key(uint64_t a, uint64_t b) {
  uint64_t key = (a ^ (b * UINT64_C(0x9e3779b97f4a7c15))) * UINT64_C(0xd6e8feb86659fd93);
  key ^= key >> 32;
  return key ? key : 1; /* 0 marks a free slot */
}

static inline fortap_slot *fortap_table_find(const fortap_table *table, uint64_t key) {
  if (!table->capacity) return NULL;
  for (size_t i = key;; i++) {
    fortap_slot *slot = &table->slots[i & (table->capacity - 1)];
    if (slot->key == key) return slot;
    if (!slot->key) return NULL;
  }
}

fortap_slot *fortap_table_insert(fortap_table *table, uint64_t key); /* NULL: out of memory */

/* crc32c.c */
void fortap_crc32c_start(void);
uint32_t fortap_crc32c(uint32_t crc, const void *bytes, size_t length);

/* ranges.c: selections such as "all" and "1,5-8,10-:10" */
typedef struct {
  int64_t first, last, step;
} fortap_range;

typedef struct {
  fortap_range *items;
  size_t count;
  int64_t first, last;
} fortap_ranges;

bool fortap_ranges_parse(fortap_ranges *ranges, const char *text, int64_t lowest);
bool fortap_ranges_hold(const fortap_ranges *ranges, int64_t number);

/* array.c: the one description of a Fortran array */
enum { FORTAP_MAX_RANK = 31 };

typedef struct {
  const char *address;
  size_t element_size;
  int rank;
  int64_t extent[FORTAP_MAX_RANK], stride[FORTAP_MAX_RANK], lower[FORTAP_MAX_RANK];
} fortap_array;

/* The bytes of an array in column-major order, as equal runs of adjacent bytes. */
typedef struct {
  const char *address;
  size_t size, run;
  int rank;
  int64_t extent[FORTAP_MAX_RANK], stride[FORTAP_MAX_RANK];
} fortap_stream;

/* descriptor.c */
fortap_string fortap_string_in(const void *descriptor);

void fortap_stream_of(fortap_stream *stream, const fortap_array *array);
void fortap_stream_copy(const fortap_stream *stream, size_t from, size_t length, char *to);
void fortap_stream_fill(const fortap_stream *stream, size_t from, size_t length, const char *bytes);
bool fortap_array_plausible(const fortap_array *array);
bool fortap_array_readable(const fortap_array *array);
void fortap_forget_readable(void);

/* job.c: which rank this process is, and which run it belongs to */
typedef struct {
  int64_t rank, size; /* -1: unknown */
  fortap_text identity;
} fortap_job;

void fortap_job_from_environment(fortap_job *job);
int64_t fortap_number_in_file(const char *path, const char *key);
uint64_t fortap_job_hash(const fortap_job *job);
long long fortap_job_last_run(const char *store);
bool fortap_job_has_run(const fortap_job *job, const char *store, long long run);
int fortap_job_claim(const fortap_job *job, const char *store, const char *suffix, fortap_text *stem);

/* data.c: the data file. Functions that return int give 0 or an errno value. */
typedef struct {
  uint64_t offset;
  uint32_t crc;
} fortap_extent;

typedef struct fortap_data fortap_data;

int fortap_write_at(int file, const char *bytes, size_t length, uint64_t offset);
int fortap_data_open(fortap_data **opened, const char *path, bool more);
void fortap_data_close(fortap_data *data);
int fortap_data_add(fortap_data *data, const fortap_stream *stream, fortap_extent *extent);
enum { FORTAP_MOST_TOGETHER = 8 };
int fortap_data_add_together(fortap_data *data, const fortap_stream *streams, fortap_extent *extents,
                             int count, size_t steps);
int fortap_data_flush(fortap_data *data);
uint64_t fortap_data_size(fortap_data *data);
void fortap_data_cut(fortap_data *data, uint64_t size);

/* files.c: the index and the data file of one process, in one run */
typedef struct {
  fortap_text stem; /* their path, less the suffix */
  fortap_text line; /* the one being made */
  fortap_data *data; /* NULL: not open */
  int index;
  uint64_t index_size, committed;
  uint32_t index_crc;
  int (*mirror)(fortap_string line); /* if set, it gets each line before the index does */
} fortap_files;

int fortap_files_create(fortap_files *files, const fortap_job *job, const char *store, const char *header);
int fortap_files_hold(fortap_files *files, const char *stem);
int fortap_files_continue(fortap_files *files, uint64_t index_size, uint32_t index_crc);
fortap_text *fortap_files_start_line(fortap_files *files, const char *text);
int fortap_files_write_line(fortap_files *files);
int fortap_files_commit(fortap_files *files);
void fortap_files_give_back(fortap_files *files);
int fortap_files_write_end(fortap_files *files, const char *failure);
void fortap_files_close(fortap_files *files);
void fortap_add_layout(fortap_text *line, const fortap_array *array);
void fortap_add_scalar(fortap_text *line, fortap_string type, const fortap_array *value);

/* json.c: reads JSON in place. A value is a pointer to its first character; NULL is none. */
typedef struct {
  const char *at; /* start with the object or array */
  const char *key, *value;
} fortap_json;

typedef struct { /* of metadata */
  enum { FORTAP_BOOL = 1, FORTAP_INT32, FORTAP_INT64, FORTAP_REAL32, FORTAP_REAL64, FORTAP_STRING,
         FORTAP_INT8, FORTAP_INT16, FORTAP_CHAR } type; /* the first six as Serialbox numbers them */
  int64_t integer;
  double real;
  fortap_string text; /* lasts until the next value is read */
} fortap_value;

const char *fortap_json_end(const char *value);
bool fortap_json_next(fortap_json *items);
const char *fortap_json_get(const char *object, const char *key);
int64_t fortap_json_integer(const char *value, int64_t otherwise);
fortap_string fortap_json_string(const char *value, fortap_text *buffer);
bool fortap_json_value(const char *json, fortap_value *value);

/* export.c: the backends that hand fields to a library. See export.h. */
typedef struct fortap_sink fortap_sink;

typedef struct {
  const fortap_sink *sink; /* NULL: native */
  void (*calls)(void *);   /* the generated procedure that calls Serialbox */
} fortap_backend;

typedef struct { /* a savepoint, as the library knows it */
  void *handle;
  int64_t slot; /* its position there; negative until it has one */
} fortap_exported;

/* These give NULL, or what went wrong. */
const char *fortap_export_begin(const fortap_backend *backend, fortap_exported *savepoint, const char *head);
struct fortap_member;
const char *fortap_export_field(const fortap_backend *backend, fortap_exported *savepoint,
                                const struct fortap_member *member, fortap_text *place);
const char *fortap_export_line(fortap_string line);
void fortap_export_configure(const char *run, const char *prefix, int64_t rank);
void fortap_export_release(const fortap_backend *backend, fortap_exported *savepoint);
void fortap_export_close(void);

/* plan.c: generated procedures, derived types, and what each routine's plan selects */
typedef void (*fortap_procedure)(void);

typedef struct {
  char *name;
  fortap_procedure visit;
  int number; /* from 1 */
} fortap_type;

typedef struct fortap_selection fortap_selection;

typedef struct {
  const fortap_selection *inside; /* NULL: excluded by the user */
  const char *name;               /* for a variable: its name in the store */
} fortap_choice;

typedef struct fortap_scope {
  struct fortap_scope *next;
  fortap_procedure visit; /* of a module or of COMMON blocks */
  int64_t saved_by;       /* or the id of the routine whose saved locals these are */
  const fortap_selection *selection;
  int64_t restored_in;
} fortap_scope;

typedef struct {
  char *site; /* the routine's settings, then after their `|` what a replay needs to know */
  const fortap_selection *in_sight; /* the variables that the routine itself passes */
  fortap_scope *scopes;
  bool watches; /* some scopes are saved locals */
  bool has_pointers;
  char *prelude; /* a hash of the code that acts before the first savepoint; NULL if none does */
  char *moved; /* the pointers that the routine may point elsewhere; NULL if none */
  fortap_table nodes;
  fortap_backend backend;
} fortap_plan_t;

extern const fortap_selection fortap_everything;
void fortap_link_symbol(const char *name, fortap_procedure procedure);
fortap_procedure fortap_find_symbol(const char *name);
void fortap_each_plan(void (*use)(fortap_plan_t *)); /* NULL: only load them */
fortap_plan_t *fortap_load_plan(const char *symbol);
bool fortap_plan_says(const fortap_plan_t *plan, const char *key); /* such as ";key=" */
char *fortap_plan_value(const fortap_plan_t *plan, const char *key); /* to be freed */
void fortap_plan_backend(fortap_backend backend);
void fortap_plan_command(fortap_string command);
void fortap_add_type(fortap_string name, fortap_procedure visit);
const fortap_type *fortap_type_named(fortap_string name);
const fortap_type *fortap_type_number(int64_t number);
bool fortap_choose(const fortap_selection *selection, fortap_string name, fortap_choice *choice);

/* Hidden: the bytes that intent(out) data had on entry. Constant: intent(in) data on exit, which
   is walked only for what its pointers lead to. Components inherit it. */
typedef enum { FORTAP_SHOWN, FORTAP_HIDDEN, FORTAP_CONSTANT } fortap_view;

/* A variable or component, as generated code describes it. */
typedef struct fortap_member {
  fortap_string name, traits;
  fortap_string reason;      /* why there is no data; then the rest is unset */
  const char *type;          /* of intrinsic data */
  const fortap_type *object; /* of data of derived type */
  const char *same, *alias;  /* the name of an earlier visit to the object; a short name for it */
  fortap_view view;
  bool is_dense; /* a component, of each element of an array */
  fortap_array array;
} fortap_member;

/* Leaves the array alone: it is large, and the caller fills what it uses. */
static inline void fortap_member_init(fortap_member *member, fortap_string name, fortap_string traits) {
  member->name = name;
  member->traits = traits;
  member->reason = (fortap_string){"", 0};
  member->type = member->same = member->alias = NULL;
  member->object = NULL;
  member->view = FORTAP_SHOWN;
  member->is_dense = false;
  member->array.rank = 0;
}

/* device.c */
void fortap_device_wait(void);
const char *fortap_device_fetch(fortap_array *array, char **copy);

/* batch.c */
typedef struct {
  fortap_member members[FORTAP_MOST_TOGETHER];
  fortap_stream streams[FORTAP_MOST_TOGETHER];
  int count;
  size_t steps; /* take each stream in this many equal parts */
} fortap_batch;

bool fortap_batch_join(const fortap_member *member, const fortap_stream *stream, void (*handle)(const fortap_batch *));
void fortap_batch_flush(void);

/* loaded.c */
bool fortap_redirect(const char *name, fortap_procedure target, void *next, bool only_fortran);
void fortap_call_all(const char *prefix);

/* store.c: the index, and the life of the capture. Callers hold fortap_lock. */
typedef struct {
  char *store, *ranks, *plan, *prefix, *backend;
  bool rank_from_program;
} fortap_store_settings;

typedef struct fortap_frame fortap_frame;

void fortap_lock(void);
void fortap_unlock(void);
void fortap_store_start(void);
bool fortap_forked(void);
void fortap_store_configure(const fortap_store_settings *settings);
void fortap_store_set_rank(int64_t rank);
bool fortap_store_stopped(void);
void fortap_store_fail(const char *cause);
void fortap_store_site(const char *site);
void fortap_store_begin(fortap_string name, fortap_frame *frame);
void fortap_store_begin_more(fortap_frame *frame);
void fortap_store_release(fortap_frame *frame);
void fortap_store_member(const fortap_member *member);
void fortap_store_commit(void);
bool fortap_store_finish(fortap_text *summary); /* true if this process speaks for the job */

/* calls.c: counting and choosing calls */
enum { FORTAP_MODES = 12 };

struct fortap_frame {
  struct fortap_frame *outer;
  const char *routine, *site;
  int64_t depth, pair, stencil, returned;
  int64_t modes[FORTAP_MODES]; /* on entry */
  fortap_plan_t *plan;
  bool *site_described, started, is_stencil;
  fortap_text meta;
  fortap_table kept, unnamed; /* extents; the numbers of procedures that have no name */
  bool is_ending;             /* it has returned, but for finalising its locals */
  fortap_text end_name;
  struct fortap_held *held;
  struct fortap_former *formers, *last_former;
  fortap_exported exported[2]; /* its two savepoints */
  struct fortap_frame *next_watching;
  fortap_table saved; /* id of a routine that has run -> its saved locals, as it last left them */
};

extern bool fortap_may_be_idle; /* the program is linked with the runtime for another reason */
void fortap_start(void);
void fortap_finish(void);
fortap_frame *fortap_current_frame(void);
void fortap_reenter(fortap_frame *frame);
void fortap_leave(void);
void fortap_expect_sites(void);

/* savepoints.c: what descriptor.c calls once it has decoded its arguments */
void fortap_add_meta(fortap_string key, fortap_string type, const fortap_array *value);
extern int64_t (*fortap_owner_bytes)(const void *address); /* set by a memory profile */
void fortap_keep_extent(fortap_string name, int64_t value);
int64_t fortap_kept_extent(fortap_string name);
void fortap_begin_savepoint(fortap_string name);
void fortap_commit(void);
void fortap_describe_field(fortap_member *member, int kind);
void fortap_record_note(const char *name, const char *text);
void fortap_record_integer(const char *name, const int64_t *value);
int64_t fortap_integer_at(const fortap_array *scalar);

/* walk.c: visits members, and the members of those of derived type */
typedef enum { FORTAP_IDLE, FORTAP_RECORD, FORTAP_RESTORE, FORTAP_HOLD } fortap_mode;
typedef struct fortap_held fortap_held;

/* Defined in Fortran: what generated code reads to allocate or associate a variable. */
extern bool fortap_freeing, fortap_making, fortap_pointing, fortap_registering;
extern int64_t fortap_index[FORTAP_MAX_RANK];
extern int64_t fortap_lower[FORTAP_MAX_RANK], fortap_upper[FORTAP_MAX_RANK], fortap_length;
extern int64_t fortap_box[FORTAP_MAX_RANK], fortap_first[FORTAP_MAX_RANK];
extern int64_t fortap_last[FORTAP_MAX_RANK], fortap_step[FORTAP_MAX_RANK];
extern const void *fortap_address;

void fortap_walk_begin(fortap_mode mode, const fortap_selection *selection);
void fortap_walk_scope(const fortap_scope *scope);
void fortap_walk_member(fortap_member *member);
bool fortap_walk_next(fortap_string name, fortap_string traits);
void fortap_walk_object(fortap_string name, fortap_string traits, fortap_string type,
                        const int64_t *lower, const int64_t *extent, int rank);
void fortap_walk_parent(fortap_string type);
void fortap_walk_held(const fortap_held *held);
void fortap_walk_for(fortap_frame *frame, bool is_entry);
bool fortap_walk_unseen(const fortap_held *held, fortap_member *member);
void fortap_walk_former(const fortap_held *held, fortap_member *member);
fortap_held *fortap_walk_end(void);
fortap_held *fortap_copy_member(const fortap_member *member, const fortap_selection *selection);
void fortap_free_held(fortap_held *held);
void fortap_keep_mold(void);
void fortap_box_intrinsic(int64_t number, int64_t size);
void fortap_box_object(const fortap_type *type, const void *address);
extern const char *const fortap_intrinsic_types[]; /* that class(*) data can have, from 1 */

/* guard.c: runs generated code that may follow a wild pointer. False if it faulted. */
bool fortap_guarded(fortap_procedure work);
void fortap_guard_end(void);

/* saved.c: the saved locals of the routines that run during a captured call */
void fortap_watch(fortap_frame *frame);
void fortap_record_saved(fortap_frame *frame);
void fortap_unwatch(fortap_frame *frame);

/* script.c: what Python has worked out for replaying one call */
typedef struct {
  char *name, *action, *type, *children, *initial, *fill;
  int64_t size, rank, offset, crc, stable, anchor, delta, image;
  int64_t *lower, *extent, *box, *first, *last, *step;
  const char *address; /* where it is now */
  char *spare;
  int64_t placed_in, size_now;
  bool is_anchor;
} fortap_entry;

typedef struct {
  fortap_entry *entries;
  size_t count;
  fortap_table by_name;
  int data;
} fortap_script;

bool fortap_script_read(fortap_script *script, char **text, int data);
fortap_entry *fortap_script_find(const fortap_script *script, fortap_string name);
bool fortap_entry_fits(const fortap_entry *entry, const fortap_member *member);
bool fortap_entry_read(const fortap_script *script, const fortap_entry *entry, size_t from,
                       size_t length, char *to, uint32_t *crc);
char *fortap_next_word(char **text);

/* modes.c */
void fortap_note_first_modes(void);
void fortap_record_entry_modes(fortap_frame *frame);
void fortap_record_exit_modes(fortap_frame *frame);
void fortap_restore_modes(const fortap_script *inputs, const fortap_plan_t *plan);

/* freed.c */
void fortap_hook_allocator(void);
void fortap_follow_freed(void);
void fortap_own_allocations(bool starts); /* around the runtime's work; they may nest */
bool fortap_is_freed(const void *address, const void *stack_top);
uint32_t fortap_await_free(const void *address); /* the time now; 0 if no free will be seen */
bool fortap_was_freed(const void *address, uint32_t since);

/* former.c */
typedef struct fortap_former fortap_former;
void fortap_keep_target(fortap_frame *frame, const fortap_member *pointer, const fortap_selection *selection);
void fortap_record_former_targets(const fortap_frame *frame);
void fortap_free_former_targets(fortap_frame *frame);

/* procedures.c */
const char *fortap_procedure_name(fortap_procedure target, const char **reason); /* NULL: see the reason */
fortap_procedure fortap_procedure_named(const char *name);

/* restore.c */
extern const fortap_plan_t *fortap_replayed_plan;
bool fortap_restore_procedure(fortap_string name, fortap_procedure *pointer);
extern int64_t fortap_restoration; /* counts the times that the inputs were restored */
void fortap_restore_begin(fortap_script *inputs, int64_t noise_seed); /* 0: none; < 0: less */
void fortap_restore_refill(void); /* until the walk settles, fill what is in place too */
bool fortap_restore_again(void);
void fortap_check_margins(void);
bool fortap_restore_attempt(fortap_string name, fortap_string traits, int attempt);
const char *fortap_restore_member(const fortap_member *member, bool dynamic);

/* verify.c: compares outputs where there is no Python to do it */
void fortap_verify_begin(fortap_script *outputs);
bool fortap_verifying(void);
void fortap_verify_member(const fortap_member *member);
void fortap_verify_finding(fortap_string name, const char *what, bool is_certain);
int fortap_verify_end(void); /* the exit status */

/* replay.c */
extern bool fortap_replaying;
bool fortap_replay_captures(const char *routine);
fortap_plan_t *fortap_replay_plan(void);
void fortap_replay_problem(const char *kind, fortap_string name);
void fortap_replay_remark(const char *kind, fortap_string text);
void fortap_replay_check(void);
bool fortap_replay_absent(fortap_string name);
int64_t fortap_replay_elements(fortap_string name);
bool fortap_replay_is(fortap_string routine);
int fortap_mpi_size(void);

#endif
