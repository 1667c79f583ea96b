/* Address space for arrays, and the files that are mapped into it. Callers hold ooc_lock. */
#include "outofcore.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

ooc_region *ooc_regions;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;

void ooc_lock_regions(void) { pthread_mutex_lock(&list_lock); }

void ooc_unlock_regions(void) { pthread_mutex_unlock(&list_lock); }

static size_t span(const ooc_region *region) { return (region->size / OOC_ALIGNMENT + 1) * OOC_ALIGNMENT; }

static char *no_access(char *address, size_t size) {
  return mmap(address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);
}

ooc_region *ooc_reserve(size_t size) {
  ooc_region new = {.next = ooc_regions, .size = size, .file = -1};
  char *start = size < (size_t)1 << 60 ? no_access(NULL, span(&new) + OOC_ALIGNMENT) : MAP_FAILED;
  if (start == MAP_FAILED) return ooc_fail("there is no address space for %zu bytes. Is `ulimit -v` set?", size), NULL;
  size_t before = -(uintptr_t)start % OOC_ALIGNMENT;
  new.address = start + before;
  if (before) munmap(start, before);
  munmap(new.address + span(&new), OOC_ALIGNMENT - before);
  ooc_region *kept = memcpy(ooc_must(malloc(sizeof new)), &new, sizeof new);
  ooc_lock_regions();
  ooc_regions = kept;
  ooc_unlock_regions();
  return kept;
}

/* The region closes the file when it is done with it. */
bool ooc_map(ooc_region *region, int file, bool read_only, bool in_large_pages) {
  if (file < 0) return ooc_fail("cannot open an array's file: %s", strerror(errno));
  ooc_unmap(region);
  if (region->size && mmap(region->address, region->size, PROT_READ | (read_only ? 0 : PROT_WRITE), MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
    ooc_fail("cannot map an array's file: %s", strerror(errno));
    no_access(region->address, span(region));
    close(file);
    return false;
  }
  ooc_mapped(region, file, read_only, in_large_pages);
  return true;
}

void ooc_mapped(ooc_region *region, int file, bool read_only, bool in_large_pages) {
#ifdef MADV_HUGEPAGE
  if (in_large_pages) madvise(region->address, region->size, MADV_HUGEPAGE);
#endif
  if (in_large_pages) madvise(region->address, region->size, MADV_SEQUENTIAL);
  region->file = file;
  region->is_read_only = read_only;
  ooc_keep_budget();
}

void ooc_unmap(ooc_region *region) {
  if (region->file < 0) return;
  no_access(region->address, span(region));
  close(region->file);
  region->file = -1;
}

void ooc_release(ooc_region *region) {
  if (!region) return;
  ooc_region **link = &ooc_regions;
  while (*link != region) link = &(*link)->next;
  ooc_lock_regions();
  *link = region->next;
  ooc_unlock_regions();
  munmap(region->address, span(region));
  if (region->file >= 0) close(region->file);
  if (region->shape) free(region->shape->type.bytes);
  free(region->shape);
  free(region);
}

ooc_region *ooc_region_at(const void *address) {
  ooc_region *region = ooc_regions;
  while (region && (uintptr_t)address - (uintptr_t)region->address >= span(region)) region = region->next;
  return region;
}

/* A full disk must be an error now, and not SIGBUS later. */
bool ooc_reserve_space(int file, int64_t size, const char *name) {
  struct statvfs disk;
  struct rlimit limit;
  int error = 0;
  /* Asking first spares other programs a disk that is full for a moment, and this one SIGXFSZ. */
  if (fstatvfs(file, &disk) == 0 && disk.f_blocks && (uint64_t)size / disk.f_frsize > disk.f_bfree) error = ENOSPC;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (uint64_t)size > limit.rlim_cur) error = EFBIG;
  if (!error && size) while ((error = posix_fallocate(file, 0, size)) == EINTR) continue;
  return !error || ooc_fail("cannot reserve %lld bytes for %s: %s", (long long)size, name, strerror(error));
}

static bool is_on_disk(const char *folder) {
#ifdef __linux__
  struct statfs about;
  return statfs(folder, &about) == 0 && about.f_type != TMPFS_MAGIC && access(folder, W_OK) == 0;
#else
  return access(folder, W_OK) == 0;
#endif
}

static const char *scratch_folder(void) {
  const char *named = getenv("FORTAP_SCRATCH"), *temporary = getenv("TMPDIR");
  if (named && *named) return named;
  return temporary && is_on_disk(temporary) ? temporary : is_on_disk(".") || !is_on_disk("/var/tmp") ? "." : "/var/tmp";
}

/* It has no name, so nothing is left of it however the program ends. */
int ooc_scratch_file(int64_t size) {
  char name[OOC_NAME];
  const char *folder = scratch_folder();
  int file = -1;
#ifdef O_TMPFILE
  file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
#endif
  snprintf(name, sizeof name, "%.4000s/.fortap-XXXXXX", folder);
  if (file < 0 && (file = mkostemp(name, O_CLOEXEC)) >= 0) unlink(name);
  snprintf(name, sizeof name, "a scratch file in %.4000s (FORTAP_SCRATCH names another directory)", folder);
  if (file < 0) return ooc_fail("cannot create %s: %s", name, strerror(errno)), -1;
  if (ooc_reserve_space(file, size, name)) return file;
  close(file);
  return -1;
}

ooc_region *ooc_scratch_region(size_t size) {
  ooc_region *region = ooc_reserve(size);
  int file = region ? ooc_scratch_file((int64_t)size) : -1;
  if (file >= 0 && ooc_map(region, file, false, true)) return region;
  ooc_release(region);
  return NULL;
}
