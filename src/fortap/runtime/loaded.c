/* The program and its libraries, as the loader has them: their symbols, and the tables through
   which they call the C library. Changing those tables takes no flag at the link. */
#include "device.h"
#include "run.h"

#if defined(__linux__) && defined(__LP64__)
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
  const Elf64_Sym *symbols;
  const char *names;
  const Elf64_Rela *uses[2], *end[2];
  size_t symbol_count;
} tables;

static tables tables_of(const struct dl_phdr_info *object) {
  uintptr_t value[DT_NUM] = {0}, base = object->dlpi_addr, hash = 0;
  for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    for (const Elf64_Dyn *entry = (void *)(base + part->p_vaddr); part->p_type == PT_DYNAMIC && entry->d_tag; entry++) {
      if (entry->d_tag > 0 && entry->d_tag < DT_NUM) value[entry->d_tag] = entry->d_un.d_val;
      if (entry->d_tag == DT_GNU_HASH) hash = entry->d_un.d_val;
    }
  }
  /* Some loaders have made these absolute, and some have not. */
#define AT(address) ((address) + ((address) < base ? base : 0))
  uintptr_t calls = value[DT_PLTREL] == DT_RELA ? value[DT_PLTRELSZ] : 0;
  tables found = {(void *)AT(value[DT_SYMTAB]), (void *)AT(value[DT_STRTAB]), {(void *)AT(value[DT_RELA]), (void *)AT(value[DT_JMPREL])},
                  {(void *)(AT(value[DT_RELA]) + value[DT_RELASZ]), (void *)(AT(value[DT_JMPREL]) + calls)}, 0};
  if (value[DT_HASH]) {
    found.symbol_count = ((const uint32_t *)AT(value[DT_HASH]))[1];
  } else if (hash) { /* the last chain ends with the last symbol */
    const uint32_t *head = (void *)AT(hash), *buckets = head + 4 + 2 * head[2], *chains = buckets + head[0];
    uint32_t last = 0;
    for (uint32_t i = 0; i < head[0]; i++) last = buckets[i] > last ? buckets[i] : last;
    while (last && !(chains[last - head[1]] & 1)) last++;
    found.symbol_count = last ? last + 1 : 0;
  }
  return found;
}

static bool starts_with(const char *name, const char *prefix) { return strncmp(name, prefix, strlen(prefix)) == 0; }

static bool is_fortran(const tables *found) {
  for (size_t i = 0; i < found->symbol_count; i++) {
    const char *name = found->names + found->symbols[i].st_name;
    if (starts_with(name, "_gfortran_") || starts_with(name, "_Fortran") || starts_with(name, "fortap_")) return true;
  }
  return false;
}

static bool write_entry(uintptr_t entry, void *target, const struct dl_phdr_info *object) {
  uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE), page = entry / size * size;
  bool is_writable = false, is_sealed = false;
  for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    uintptr_t start = object->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
    is_writable |= part->p_type == PT_LOAD && part->p_flags & PF_W && start <= entry && entry < end;
    is_sealed |= part->p_type == PT_GNU_RELRO && start / size * size <= entry && entry < end / size * size;
  }
  if (!is_writable || (is_sealed && mprotect((void *)page, size, PROT_READ | PROT_WRITE))) return false;
  __atomic_store_n((void **)entry, target, __ATOMIC_RELEASE);
  if (is_sealed) mprotect((void *)page, size, PROT_READ);
  return true;
}

typedef struct {
  const char *name;
  void *target, *only_from; /* NULL: from anywhere */
  bool only_fortran, is_done;
  int objects;
} redirection;

static int redirect_in(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  redirection *wanted = data;
  tables found = tables_of(object);
  if (wanted->objects++ && wanted->only_fortran && !is_fortran(&found)) return 0;
  for (int t = 0; t < 2; t++) {
    for (const Elf64_Rela *use = found.uses[t]; use < found.end[t]; use++) {
      const Elf64_Sym *symbol = found.symbols + ELF64_R_SYM(use->r_info);
      if (wanted->only_from && memcmp((void *)(object->dlpi_addr + use->r_offset), &wanted->only_from, sizeof(void *))) continue;
      if (ELF64_R_SYM(use->r_info) && symbol->st_shndx == SHN_UNDEF && !use->r_addend && strcmp(found.names + symbol->st_name, wanted->name) == 0)
        wanted->is_done |= write_entry(object->dlpi_addr + use->r_offset, wanted->target, object) && wanted->objects == 1;
    }
  }
  return 0;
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

static struct redirected {
  struct redirected *next;
  const char *name;
  void *original, *target;
} *redirected; /* the latest first */

/* A library that holds the runtime may be unloaded, and then nothing must lead into it. */
__attribute__((destructor(101))) static void undo_redirections(void) {
  Dl_info own, program;
  if (!dladdr((void *)&redirected, &own) || !dladdr((void *)getauxval(AT_PHDR), &program) || own.dli_fbase == program.dli_fbase) return;
  for (const struct redirected *each = redirected; each; each = each->next)
    dl_iterate_phdr(redirect_in, &(redirection){each->name, each->original, each->target, false, false, 0});
}

/* Sends calls of a library function to `target`, after setting `next` to where they went before.
   False if the program itself makes no such call through a table. */
bool fortap_redirect(const char *name, fortap_procedure target, void *next, bool only_fortran) {
  struct redirected *earlier = redirected, *new = malloc(sizeof *new);
  while (earlier && strcmp(earlier->name, name)) earlier = earlier->next;
  void *original = earlier ? earlier->original : definition(name);
  if (!new || !original) return free(new), false;
  memcpy(next, earlier ? &earlier->target : &original, sizeof original);
  *new = (struct redirected){redirected, name, original, NULL};
  memcpy(&new->target, &target, sizeof target);
  redirected = new;
  redirection wanted = {name, new->target, NULL, only_fortran, false, 0};
  dl_iterate_phdr(redirect_in, &wanted);
  return wanted.is_done;
}

static int call_in(struct dl_phdr_info *object, size_t size, void *prefix) {
  (void)size;
  tables found = tables_of(object);
  for (const Elf64_Sym *symbol = found.symbols; symbol < found.symbols + found.symbol_count; symbol++)
    if (symbol->st_shndx != SHN_UNDEF && starts_with(found.names + symbol->st_name, prefix))
      ((fortap_procedure)(object->dlpi_addr + symbol->st_value))();
  return 0;
}

/* Calls every exported procedure whose name starts so. */
void fortap_call_all(const char *prefix) { dl_iterate_phdr(call_in, (void *)prefix); }

typedef struct {
  uintptr_t address;
  tables found;
  int position;
} search;

static int find_holder(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  search *wanted = data;
  for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
    if (part->p_type == PT_LOAD && wanted->address - (object->dlpi_addr + part->p_vaddr) < part->p_memsz) {
      wanted->found = tables_of(object);
      return 1;
    }
  wanted->position++;
  return 0;
}

/* Of the names that the object which holds `address` exports, those that start so. True if it is the program. */
bool fortap_each_own_symbol(const void *address, const char *prefix, void (*use)(const char *name, bool in_program)) {
  search own = {.address = (uintptr_t)address};
  dl_iterate_phdr(find_holder, &own);
  for (size_t i = 0; i < own.found.symbol_count; i++) {
    const char *name = own.found.names + own.found.symbols[i].st_name;
    if (own.found.symbols[i].st_shndx != SHN_UNDEF && starts_with(name, prefix)) use(name, own.position == 0);
  }
  return own.position == 0;
}

static int imports(struct dl_phdr_info *object, size_t size, void *prefix) {
  (void)size;
  tables found = tables_of(object);
  for (int t = 0; t < 2; t++)
    for (const Elf64_Rela *use = found.uses[t]; use < found.end[t]; use++) {
      const Elf64_Sym *symbol = found.symbols + ELF64_R_SYM(use->r_info);
      if (ELF64_R_SYM(use->r_info) && symbol->st_shndx == SHN_UNDEF && starts_with(found.names + symbol->st_name, prefix)) return 1;
    }
  return 0;
}

static int count_loads(struct dl_phdr_info *object, size_t size, void *count) {
  (void)size;
  *(uint64_t *)count = object->dlpi_adds;
  return 1;
}

/* Grows with each library that is loaded. */
uint64_t fortap_load_count(void) {
  uint64_t count = 0;
  dl_iterate_phdr(count_loads, &count);
  return count;
}

/* Whether any object calls a function of another whose name starts so. */
bool fortap_is_imported(const char *prefix) { return dl_iterate_phdr(imports, (void *)prefix); }
#else
bool fortap_redirect(const char *name, fortap_procedure target, void *next, bool only_fortran) { return false; }

void fortap_call_all(const char *prefix) {}

bool fortap_each_own_symbol(const void *address, const char *prefix, void (*use)(const char *, bool)) { return true; }

uint64_t fortap_load_count(void) { return 1; }

bool fortap_is_imported(const char *prefix) { return true; }
#endif
