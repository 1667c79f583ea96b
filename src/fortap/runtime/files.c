/* The two files that a process appends to. The format is in docs/format.md. */
#include "run.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

fortap_text *fortap_files_start_line(fortap_files *files, const char *text) {
  files->line.length = 0;
  files->line.failed = false;
  fortap_text_add(&files->line, text);
  return &files->line;
}

int fortap_files_write_line(fortap_files *files) {
  fortap_text *line = &files->line;
  uint32_t crc = fortap_crc32c(0, line->bytes, line->length);
  fortap_text_add(line, " ");
  fortap_text_hex(line, (unsigned char[]){crc >> 24, crc >> 16 & 255, crc >> 8 & 255, crc & 255}, 4);
  fortap_text_add(line, "\n");
  int error = line->failed ? ENOMEM : files->mirror ? files->mirror((fortap_string){line->bytes, line->length}) : 0;
  if (error || (error = fortap_write_at(files->index, line->bytes, line->length, files->index_size))) return error;
  files->index_crc = fortap_crc32c(files->index_crc, line->bytes, line->length);
  files->index_size += line->length;
  return 0;
}

static int open_data(fortap_files *files, bool more) {
  size_t length = files->stem.length;
  fortap_text_add(&files->stem, ".data");
  int error = files->stem.failed ? ENOMEM : fortap_data_open(&files->data, files->stem.bytes, more);
  fortap_text_cut(&files->stem, length);
  if (error) close(files->index);
  return error;
}

/* `header` holds further keys for the first line, each after a comma. */
int fortap_files_create(fortap_files *files, const fortap_job *job, const char *store, const char *header) {
  fortap_text_add(&files->stem, store);
  fortap_text_add(&files->stem, "/");
  files->index = fortap_job_claim(job, store, ".index", &files->stem);
  int error = files->index < 0 ? -files->index : open_data(files, false);
  if (error) return error;
  flock(files->index, LOCK_EX); /* keeps out those who would append; see fortap_files_hold */
  fortap_text *line = fortap_files_start_line(files, "{\"format\":\"fortap\",\"version\":4,\"byte_order\":");
  fortap_text_add(line, *(const char *)&(int){1} ? "\"little\"" : "\"big\"");
  fortap_text_number(line, ",\"rank\":", job->rank < 0 ? 0 : job->rank);
  fortap_text_add(line, header);
  fortap_text_add(line, "}");
  return fortap_files_write_line(files);
}

/* Becomes the one writer of existing files. EWOULDBLOCK if they have another. */
int fortap_files_hold(fortap_files *files, const char *stem) {
  fortap_text_add(&files->stem, stem);
  fortap_text_add(&files->stem, ".index");
  if (files->stem.failed) return ENOMEM;
  if ((files->index = open(files->stem.bytes, O_WRONLY | O_CLOEXEC)) < 0) return errno;
  fortap_text_cut(&files->stem, strlen(stem));
  if (flock(files->index, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return 0;
  close(files->index);
  fortap_text_cut(&files->stem, 0);
  return EWOULDBLOCK;
}

/* Opens the files that another copy of the runtime made for this process. */
int fortap_files_join(fortap_files *files, const char *store, const char *name) {
  fortap_text_add(&files->stem, store);
  fortap_text_add(&files->stem, "/");
  fortap_text_add(&files->stem, name);
  size_t length = files->stem.length;
  fortap_text_add(&files->stem, ".index");
  if (files->stem.failed) return ENOMEM;
  if ((files->index = open(files->stem.bytes, O_WRONLY | O_CLOEXEC)) < 0) return errno;
  fortap_text_cut(&files->stem, length);
  return open_data(files, true);
}

/* Goes on with the files that are held, after the part of the index that is to stay. */
int fortap_files_continue(fortap_files *files, uint64_t index_size, uint32_t index_crc) {
  int error = open_data(files, true);
  if (error) return error;
  files->index_size = index_size;
  files->index_crc = index_crc;
  files->committed = fortap_data_size(files->data);
  return ftruncate(files->index, (off_t)files->index_size) ? errno : 0;
}

/* Data first, then the line that names it: the index never points at what is not there. */
int fortap_files_commit(fortap_files *files) {
  int error = fortap_data_flush(files->data);
  if (error || (error = fortap_files_write_line(files))) return error;
  files->committed = fortap_data_size(files->data);
  return 0;
}

/* Frees what is reserved or unfinished: the program may need the space. */
void fortap_files_give_back(fortap_files *files) {
  if (!files->data) return;
  fortap_data_cut(files->data, files->committed);
  (void)!ftruncate(files->index, (off_t)files->index_size);
}

int fortap_files_write_end(fortap_files *files, const char *failure) {
  fortap_files_give_back(files);
  fortap_text *line = fortap_files_start_line(files, "{\"end\":true");
  fortap_text_number(line, ",\"index_crc\":", files->index_crc);
  fortap_text_number(line, ",\"data_size\":", (int64_t)files->committed);
  if (failure) fortap_text_quoted(line, ",\"error\":", fortap_string_of(failure));
  fortap_text_add(line, "}");
  return fortap_files_write_line(files);
}

void fortap_files_close(fortap_files *files) {
  if (files->data) close(files->index);
  if (files->data) fortap_data_close(files->data);
  free(files->stem.bytes);
  free(files->line.bytes);
  *files = (fortap_files){0};
}

void fortap_add_layout(fortap_text *line, const fortap_array *array) {
  int64_t lower[FORTAP_MAX_RANK]; /* as LBOUND has them, even for a pointer that was never set */
  for (int d = 0; d < array->rank; d++) lower[d] = array->extent[d] ? array->lower[d] : 1;
  fortap_text_number(line, ",\"size\":", (int64_t)array->element_size);
  fortap_text_list(line, ",\"shape\":[", array->extent, array->rank);
  fortap_text_list(line, ",\"lower\":[", lower, array->rank);
}

/* A value of metadata. */
void fortap_add_scalar(fortap_text *line, fortap_string type, const fortap_array *value) {
  if (fortap_has_word(type, "integer")) {
    bool is_long = value->element_size == 8;
    fortap_text_number(line, is_long ? "{\"long\":" : "", fortap_integer_at(value));
    fortap_text_add(line, is_long ? "}" : "");
  } else if (fortap_has_word(type, "logical")) {
    fortap_text_add(line, fortap_integer_at(value) ? "true" : "false");
  } else if (fortap_has_word(type, "real")) {
    /* As bytes: printing would round, and a signalling NaN would trap. */
    fortap_text_add(line, "{\"real\":\"");
    fortap_text_hex(line, value->address, value->element_size);
    fortap_text_add(line, "\"}");
  } else {
    fortap_string string = {value->address, value->element_size};
    while (string.length && string.bytes[string.length - 1] == ' ') string.length--;
    fortap_text_json(line, string);
  }
}
