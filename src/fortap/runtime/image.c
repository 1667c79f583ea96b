/* Reads the files that the program was loaded from. They hold each static variable's initial
   value, however the source gives it, and say which locals the compiler made static. */
#include "unset.h"

#include <string.h>

enum { CHUNK = 16 << 10 };

uint32_t fortap_crc_of_zeros(size_t size) {
  static const char zeros[CHUNK];
  uint32_t crc = 0;
  for (size_t done = 0; done < size; done += CHUNK) crc = fortap_crc32c(crc, zeros, size - done < CHUNK ? size - done : CHUNK);
  return crc;
}

#if defined(__linux__) && defined(__LP64__)
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct segment {
  struct segment *next;
  uintptr_t start;
  size_t size, given; /* past the bytes that the file gives, it starts as zeros */
  char *copy;         /* NULL: the file cannot be read */
} segment;

static _Thread_local segment *segments; /* each thread has its own threadprivate data */
static _Thread_local bool has_segments;

static int open_object(const char *name) { return open(*name ? name : "/proc/self/exe", O_RDONLY | O_CLOEXEC); }

static char *copy_of(const char *name, const Elf64_Phdr *part) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), skip = part->p_offset % page, given = skip + part->p_filesz;
  int file = open_object(name);
  struct stat about;
  bool is_whole = file >= 0 && fstat(file, &about) == 0 && (size_t)about.st_size >= part->p_offset + part->p_filesz;
  char *copy = is_whole ? mmap(NULL, given + 1, PROT_READ, MAP_PRIVATE, file, (off_t)(part->p_offset - skip)) : MAP_FAILED;
  if (file >= 0) close(file);
  return copy == MAP_FAILED ? NULL : copy + skip;
}

static int add_segments(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    bool is_local = part->p_type == PT_TLS && object->dlpi_tls_data;
    segment *new = is_local || (part->p_type == PT_LOAD && part->p_flags & PF_W) ? malloc(sizeof *new) : NULL;
    if (!new) continue;
    uintptr_t start = is_local ? (uintptr_t)object->dlpi_tls_data : object->dlpi_addr + part->p_vaddr;
    *new = (segment){segments, start, part->p_memsz, part->p_filesz, copy_of(object->dlpi_name, part)};
    segments = new;
  }
  return 0;
}

/* The checksum is 0 if all bytes are, so that a large array costs nothing. */
bool fortap_initial_crc(const fortap_array *array, uint32_t *crc) {
  if (!has_segments) dl_iterate_phdr(add_segments, NULL);
  has_segments = true;
  uintptr_t low = (uintptr_t)array->address, high = low + array->element_size;
  const segment *home = segments;
  while (home && low - home->start >= home->size) home = home->next;
  if (!home || !home->copy) return false;
  for (int d = 0; d < array->rank; d++) {
    if (array->extent[d] <= 0) return false;
    *(array->stride[d] < 0 ? &low : &high) += (uintptr_t)((array->extent[d] - 1) * array->stride[d]);
  }
  *crc = 0;
  if (low >= home->start + home->given) return high <= home->start + home->size;
  if (low < home->start || high > home->start + home->given) return false;
  fortap_array initial = *array;
  fortap_stream stream;
  initial.address = home->copy + ((uintptr_t)array->address - home->start);
  fortap_stream_of(&stream, &initial);
  static char bytes[CHUNK]; /* the caller holds the lock */
  bool is_zero = true;
  for (size_t done = 0, length; done < stream.size; done += length) {
    length = stream.size - done < CHUNK ? stream.size - done : CHUNK;
    fortap_stream_copy(&stream, done, length, bytes);
    is_zero = is_zero && !*bytes && memcmp(bytes, bytes + 1, length - 1) == 0;
    *crc = fortap_crc32c(*crc, bytes, length);
  }
  if (is_zero) *crc = 0;
  return true;
}

static fortap_string build_id(const struct dl_phdr_info *object) {
  for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    const char *at = (const char *)(object->dlpi_addr + part->p_vaddr), *end = at + part->p_memsz;
    for (size_t pad = part->p_align == 8 ? 7 : 3; part->p_type == PT_NOTE && at + sizeof(Elf64_Nhdr) <= end;) {
      const Elf64_Nhdr *note = (const void *)at;
      const char *content = at + ((sizeof *note + note->n_namesz + pad) & ~pad);
      if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4) return (fortap_string){content, note->n_descsz};
      at = content + ((note->n_descsz + pad) & ~pad);
    }
  }
  return (fortap_string){"", 0};
}

static int add_identity(struct dl_phdr_info *object, size_t size, void *sum) {
  (void)size;
  struct stat about;
  fortap_string id = build_id(object);
  if (*object->dlpi_name && !strchr(object->dlpi_name, '/')) return 0; /* the kernel's own */
  if (id.length) *(uint64_t *)sum += fortap_string_key(id);
  else if (stat(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", &about) == 0)
    *(uint64_t *)sum += fortap_key((uint64_t)about.st_size, (uint64_t)(about.st_mtim.tv_sec * 1000000000 + about.st_mtim.tv_nsec));
  return 0;
}

/* Of the program and the libraries that it had when this was first asked, as the runtime started. */
const char *fortap_program_identity(void) {
  static fortap_text text;
  uint64_t sum = 0;
  if (!text.length) dl_iterate_phdr(add_identity, &sum), fortap_text_hex(&text, &sum, sizeof sum);
  return text.length ? text.bytes : "";
}

/* gfortran puts a local over 32 KiB, or 64 KiB since version 10, in static memory as NAME.N. */
enum { LARGEST_ON_STACK = 32 << 10 };

static void fill_symbols(const char *file, uintptr_t base, int byte) {
  const Elf64_Ehdr *header = (const void *)file;
  const Elf64_Shdr *sections = (const void *)(file + header->e_shoff);
  for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const Elf64_Sym *symbols = (const void *)(file + table->sh_offset);
    bool is_c = false;
    for (const Elf64_Sym *symbol = symbols; symbol < symbols + table->sh_info; symbol++) { /* the local ones */
      const char *dot = strrchr(file + sections[table->sh_link].sh_offset + symbol->st_name, '.');
      if (ELF64_ST_TYPE(symbol->st_info) == STT_FILE) is_c = dot && dot[1] == 'c';
      bool is_candidate = ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && dot && !is_c && symbol->st_size > LARGEST_ON_STACK;
      if (is_candidate && symbol->st_shndx < header->e_shnum && sections[symbol->st_shndx].sh_type == SHT_NOBITS)
        memset((char *)(base + symbol->st_value), byte, symbol->st_size);
    }
  }
}

static int fill_program(struct dl_phdr_info *object, size_t size, void *byte) {
  (void)size;
  struct stat about;
  int file = open_object(object->dlpi_name);
  char *bytes = file >= 0 && fstat(file, &about) == 0 ? mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  if (bytes != MAP_FAILED) {
    fill_symbols(bytes, object->dlpi_addr, *(int *)byte);
    munmap(bytes, (size_t)about.st_size);
  }
  if (file >= 0) close(file);
  return 1; /* a library's saved locals are not restored, so they must stay as they are */
}

void fortap_fill_static_locals(int byte) { dl_iterate_phdr(fill_program, &byte); }
#else
bool fortap_initial_crc(const fortap_array *array, uint32_t *crc) { return false; }

const char *fortap_program_identity(void) { return ""; }

void fortap_fill_static_locals(int byte) {}
#endif
