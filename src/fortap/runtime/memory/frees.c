/* Sees every way in which an array ends: DEALLOCATE, the end of a scope, INTENT(OUT), assignment,
   and files that are not instrumented. They all call free or realloc, so this puts itself into the
   tables through which the loaded objects reach the C library. That takes no flag at the link. */
#include "memory.h"

THREAD_LOCAL void *fortap_last_freed;

#if defined(__linux__) && defined(__LP64__)
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void (*real_free)(void *);
static void *(*real_realloc)(void *, size_t);

static void *(*real_malloc)(size_t);

extern const bool fortap_has_probes __attribute__((weak)); /* only if something refers to probes.c */

static void *on_malloc(size_t size) {
  void *address = real_malloc(size);
  if (address) fortap_fresh_allocated(address, size);
  return address;
}

static void on_free(void *address) {
  if (real_malloc) fortap_fresh_freed(address);
  fortap_freed(fortap_last_freed = address);
  real_free(address);
}

static void *on_realloc(void *address, size_t size) {
  fortap_freed(address);
  if (real_malloc) fortap_fresh_freed(address);
  address = real_realloc(address, size);
  if (real_malloc && address) fortap_fresh_allocated(address, size);
  return address;
}

static void *definition(const char *name) {
  void *found = dlsym(RTLD_DEFAULT, name);
#ifdef __GLIBC__
  /* A program that takes the function's address exports its own jump to it. */
  Dl_info about;
  void *symbol = NULL;
  if (dladdr1(found, &about, &symbol, RTLD_DL_SYMENT) && symbol && ((Elf64_Sym *)symbol)->st_shndx == SHN_UNDEF) found = dlsym(RTLD_NEXT, name);
#endif
  return found;
}

static void redirect(uintptr_t entry, uintptr_t target, const struct dl_phdr_info *object) {
  uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE), page = entry / size * size;
  bool is_writable = false, is_sealed = false;
  for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    uintptr_t start = object->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
    is_writable |= part->p_type == PT_LOAD && part->p_flags & PF_W && start <= entry && entry < end;
    is_sealed |= part->p_type == PT_GNU_RELRO && start / size * size <= entry && entry < end / size * size;
  }
  if (!is_writable || (is_sealed && mprotect((void *)page, size, PROT_READ | PROT_WRITE))) return;
  __atomic_store_n((uintptr_t *)entry, target, __ATOMIC_RELEASE);
  if (is_sealed) mprotect((void *)page, size, PROT_READ);
}

static int patch(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  uintptr_t value[DT_NUM] = {0};
  for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
    for (const Elf64_Dyn *entry = (void *)(object->dlpi_addr + part->p_vaddr); part->p_type == PT_DYNAMIC && entry->d_tag; entry++)
      if (entry->d_tag > 0 && entry->d_tag < DT_NUM) value[entry->d_tag] = entry->d_un.d_val;
  /* Some loaders have made these absolute, and some have not. */
#define AT(tag) (value[tag] + (value[tag] < object->dlpi_addr ? object->dlpi_addr : 0))
  const uintptr_t tables[][2] = {{AT(DT_RELA), value[DT_RELASZ]}, {AT(DT_JMPREL), value[DT_PLTREL] == DT_RELA ? value[DT_PLTRELSZ] : 0}};
  for (int t = 0; t < 2; t++) {
    for (const Elf64_Rela *use = (void *)tables[t][0]; (uintptr_t)use < tables[t][0] + tables[t][1]; use++) {
      const Elf64_Sym *symbol = (const Elf64_Sym *)AT(DT_SYMTAB) + ELF64_R_SYM(use->r_info);
      if (!ELF64_R_SYM(use->r_info) || symbol->st_shndx != SHN_UNDEF || use->r_addend) continue;
      const char *name = (const char *)AT(DT_STRTAB) + symbol->st_name;
      if (strcmp(name, "free") == 0) redirect(object->dlpi_addr + use->r_offset, (uintptr_t)on_free, object);
      if (strcmp(name, "realloc") == 0) redirect(object->dlpi_addr + use->r_offset, (uintptr_t)on_realloc, object);
      if (real_malloc && strcmp(name, "malloc") == 0) redirect(object->dlpi_addr + use->r_offset, (uintptr_t)on_malloc, object);
    }
  }
  return 0;
}

void fortap_follow_frees(void) {
  *(void **)&real_free = definition("free");
  *(void **)&real_realloc = definition("realloc");
  if (&fortap_has_probes) *(void **)&real_malloc = definition("malloc");
  if (real_free && real_realloc) dl_iterate_phdr(patch, NULL);
}
#else
void fortap_follow_frees(void) {}
#endif
