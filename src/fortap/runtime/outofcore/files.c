/* An array's data files, as a set. */
#include "outofcore.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EACH_FILE(metadata) for (int64_t file = 0; file < ooc_file_count(metadata); file++)

/* So that two spellings of a name meet, and a change of directory does no harm. */
char *ooc_absolute(const char *name) {
  const char *slash = strrchr(name, '/');
  char *given = ooc_must(slash ? strndup(name, (size_t)(slash - name + 1)) : strdup(".")), *folder = realpath(given, NULL), *path;
  if (!folder) path = strdup(name);
  else if (asprintf(&path, "%s/%s", folder + (folder[1] == '\0'), slash ? slash + 1 : name) < 0) path = NULL;
  free(given);
  free(folder);
  return ooc_must(path);
}

bool ooc_check_files(const char *path, const ooc_metadata *metadata) {
  char name[OOC_NAME];
  struct stat about;
  EACH_FILE(metadata) {
    int64_t size = ooc_data_file(name, path, "", metadata, file);
    if (metadata->has_working_copy) size = ooc_total_bytes(metadata), sprintf(name, "%s" OOC_WORK, path);
    if (stat(name, &about)) return ooc_fail("cannot open %s: %s. It holds data of %s.", name, strerror(errno), path);
    if (about.st_size != size)
      return ooc_fail("%s is too %s: it has %lld bytes, and its metadata says %lld", name, about.st_size < size ? "short" : "long",
                      (long long)about.st_size, (long long)size);
  }
  return true;
}

static bool is_file_of(const char *name, const char *path, const ooc_metadata *metadata) {
  const char *suffix = name + strlen(path);
  if (!metadata || metadata->layout != OOC_PER_PROCESSOR) return metadata && !*suffix;
  for (int axis = 0; axis < metadata->distribution.axes; axis++)
    if (*suffix != '.' || strtoll(suffix + 1, (char **)&suffix, 10) > metadata->distribution.grid[axis]) return false;
  return !*suffix;
}

/* No file is ever written over that is not the array's own. */
bool ooc_may_create(const char *path, const ooc_metadata *metadata, const ooc_metadata *replaced) {
  char name[OOC_NAME];
  struct stat about;
  EACH_FILE(metadata) {
    ooc_data_file(name, path, "", metadata, file);
    if (!is_file_of(name, path, replaced) && lstat(name, &about) == 0) return ooc_fail("%s exists already. Remove it, or choose another name.", name);
  }
  return true;
}

/* All or none. */
bool ooc_create_files(const char *path, const char *tag, const ooc_metadata *metadata) {
  char name[OOC_NAME];
  EACH_FILE(metadata) {
    int64_t size = ooc_data_file(name, path, tag, metadata, file);
    int created = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    bool is_reserved = created >= 0 ? ooc_reserve_space(created, size, name) : ooc_fail("cannot create %s: %s", name, strerror(errno));
    if (created >= 0) close(created);
    if (is_reserved) continue;
    for (file -= created < 0; file >= 0; file--) ooc_data_file(name, path, tag, metadata, file), unlink(name);
    return false;
  }
  return true;
}

void ooc_remove_files(const char *path, const char *tag, const ooc_metadata *metadata) {
  char name[OOC_NAME];
  EACH_FILE(metadata) ooc_data_file(name, path, tag, metadata, file), unlink(name);
}

bool ooc_rename_files(const char *path, const ooc_metadata *metadata) {
  char from[OOC_NAME], to[OOC_NAME];
  EACH_FILE(metadata) {
    ooc_data_file(from, path, OOC_NEW, metadata, file);
    ooc_data_file(to, path, "", metadata, file);
    if (rename(from, to)) return ooc_fail("cannot rename %s: %s", from, strerror(errno));
  }
  return true;
}

static char *folder_of(const char *path) { return ooc_must(strndup(path, (size_t)(strrchr(path, '/') - path + 1))); }

/* Of a writer that was killed, whatever layout it was making. Only for the array's one writer. */
void ooc_remove_leftovers(const char *path, bool with_working_copy) {
  char *folder = folder_of(path), name[OOC_NAME];
  int length = sprintf(name, "%s" OOC_NEW, path + strlen(folder));
  DIR *directory = opendir(folder);
  for (struct dirent *entry; directory && (entry = readdir(directory));) {
    if (strncmp(entry->d_name, name, (size_t)length)) continue;
    const char *rest = entry->d_name + length;
    if (!rest[strspn(rest, ".0123456789")]) unlinkat(dirfd(directory), entry->d_name, 0);
  }
  if (directory) closedir(directory);
  free(folder);
  sprintf(name, "%s" OOC_WORK, path);
  if (with_working_copy) unlink(name);
}

void ooc_sync_directory(const char *path) {
  char *folder = folder_of(path);
  int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory >= 0) fsync(directory), close(directory);
  free(folder);
}

bool ooc_sync_files(const char *path, const ooc_metadata *metadata) {
  char name[OOC_NAME];
  EACH_FILE(metadata) {
    ooc_data_file(name, path, "", metadata, file);
    int opened = open(name, O_RDWR | O_CLOEXEC), error = opened < 0 || fdatasync(opened) ? errno : 0;
    if (opened >= 0) close(opened);
    if (error) return ooc_fail("cannot write %s: %s", name, strerror(error));
  }
  return true;
}
