/* A procedure pointer is recorded as the name of its target, which the program's symbols give.
   A replay points it at that procedure if the plan has followed it, and so captures its data.
   Any other gets a stand-in, which keeps ASSOCIATED right and ends the replay if it is called. */
#include "fortap.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST = 400, STAND_INS = 64 };

typedef struct {
  uintptr_t address; /* 0 if it is sought */
  char name[LONGEST]; /* empty if it is */
} search;

#if defined(__linux__) && defined(__LP64__)
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* As gfortran and flang spell module and external procedures. Internal ones get no name. */
static void demangle(const char *symbol, char *name) {
  char module[128], own[128];
  int length = (int)strlen(symbol);
  const char *marker = strncmp(symbol, "__", 2) ? NULL : strstr(symbol, "_MOD_");
  *name = '\0';
  if (marker) {
    int module_length = (int)strcspn(symbol + 2, ".M"); /* a submodule's name follows a dot */
    if (!strchr(marker, '.')) snprintf(name, LONGEST, "%.*s::%s", module_length - (symbol[2 + module_length] == 'M'), symbol + 2, marker + 5);
  } else if (strncmp(symbol, "_Q", 2) == 0) {
    bool is_in_module = !strchr(symbol, 'F') && strchr(symbol, 'P') && sscanf(symbol, "_QM%127[a-z0-9_$]", module) == 1;
    if (is_in_module && sscanf(strchr(symbol, 'P'), "P%127[a-z0-9_$]", own) == 1) snprintf(name, LONGEST, "%s::%s", module, own);
  } else if (length && !strchr(symbol, '.')) {
    snprintf(name, LONGEST, "%.*s", length - (symbol[length - 1] == '_'), symbol);
  }
}

static bool search_symbols(const char *file, uintptr_t base, search *wanted) {
  const Elf64_Ehdr *header = (const void *)file;
  const Elf64_Shdr *sections = (const void *)(file + header->e_shoff);
  char name[LONGEST];
  for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB && table->sh_type != SHT_DYNSYM) continue;
    const Elf64_Sym *first = (const void *)(file + table->sh_offset), *end = first + table->sh_size / sizeof *first;
    for (const Elf64_Sym *symbol = first; symbol < end; symbol++) {
      uintptr_t address = base + symbol->st_value;
      if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || !symbol->st_value || (wanted->address && wanted->address != address)) continue;
      demangle(file + sections[table->sh_link].sh_offset + symbol->st_name, name);
      if (!*name || (*wanted->name && strcmp(name, wanted->name))) continue;
      wanted->address = address;
      strcpy(wanted->name, name);
      return true;
    }
  }
  return false;
}

static int search_object(struct dl_phdr_info *object, size_t size, void *wanted) {
  (void)size;
  struct stat about;
  int file = open(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  char *bytes = fstat(file, &about) ? MAP_FAILED : mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (bytes == MAP_FAILED) return 0;
  bool is_found = search_symbols(bytes, object->dlpi_addr, wanted);
  munmap(bytes, (size_t)about.st_size);
  return is_found;
}

static bool find(search *wanted) { return dl_iterate_phdr(search_object, wanted); }

/* It need not be in a file: gfortran makes code on the stack for an internal procedure. */
static bool is_code(uintptr_t address) {
  unsigned long start, end;
  char access[5];
  bool is_found = false;
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) return true;
  while (!is_found && fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, access) == 3) is_found = start <= address && address < end;
  fclose(maps);
  return is_found && access[2] == 'x';
}
#else
static bool find(search *wanted) { return false; }

static bool is_code(uintptr_t address) { return true; }
#endif

static fortap_table names; /* address -> its name, which lasts; empty if it has none */
static const char *stood_for[STAND_INS];

static void refuse(const char *format, const char *name) {
  char text[2 * LONGEST];
  snprintf(text, sizeof text, format, name);
  fortap_replay_problem("obstacle", fortap_string_of(text));
  fortap_replay_check();
}

static void stand_in_called(int number) {
  refuse("it calls %s through a pointer that was set elsewhere, so that procedure or its data is lacking; "
         "replay a caller that sets the pointer, or the procedure itself", stood_for[number]);
}

#define EIGHT(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define ALL(each) EIGHT(each, 00) EIGHT(each, 01) EIGHT(each, 02) EIGHT(each, 03) EIGHT(each, 04) EIGHT(each, 05) EIGHT(each, 06) EIGHT(each, 07)
#define DEFINE(octal) static void stand_in_##octal(void) { stand_in_called(octal); }
#define LIST(octal) stand_in_##octal,
ALL(DEFINE)
static const fortap_procedure stand_ins[STAND_INS] = {ALL(LIST)};

static const char *remember(fortap_table *table, uint64_t key, const char *name) {
  fortap_slot *slot = fortap_table_insert(table, key);
  if (slot && !slot->pointer) slot->pointer = strdup(name);
  return slot && slot->pointer ? slot->pointer : "";
}

/* Those with no name are numbered as the first savepoint meets them. */
static const char *numbered(uintptr_t address) {
  static fortap_table texts;
  fortap_frame *frame = fortap_current_frame();
  if (!frame) return NULL;
  fortap_slot *slot = (frame->started ? fortap_table_find(&frame->unnamed, address) : fortap_table_insert(&frame->unnamed, address));
  if (!slot) return NULL;
  char text[48];
  slot->number = slot->number ? slot->number : frame->unnamed.used;
  snprintf(text, sizeof text, "unnamed procedure %d", (int)slot->number);
  return remember(&texts, slot->number, text);
}

const char *fortap_procedure_name(fortap_procedure target, const char **reason) {
  search wanted = {(uintptr_t)target, ""};
  *reason = target ? "unreadable" : "unassociated";
  const fortap_slot *known = target ? fortap_table_find(&names, fortap_key(wanted.address, 0)) : NULL;
  if (!known) {
    fortap_array code = {.address = (const char *)wanted.address, .element_size = 1};
    if (!target || !fortap_array_readable(&code) || !is_code(wanted.address)) return NULL;
    find(&wanted);
  }
  const char *name = remember(&names, fortap_key(wanted.address, 0), wanted.name);
  *reason = "a procedure pointer";
  return *name ? name : numbered(wanted.address);
}

static bool is_followed(const char *name) {
  char *list = fortap_plan_value(fortap_replayed_plan, ";targets="), *rest = list;
  bool is_listed = false;
  for (const char *word; rest && *(word = fortap_next_word(&rest));) is_listed |= strcmp(word, name) == 0;
  free(list);
  return is_listed;
}

fortap_procedure fortap_procedure_named(const char *name) {
  static fortap_table targets;
  static int taken;
  fortap_slot *slot = fortap_table_insert(&targets, fortap_string_key(fortap_string_of(name)));
  search wanted = {0, ""};
  if (!slot) refuse("there is not enough memory for %s", name);
  if (slot->number) return (fortap_procedure)(uintptr_t)slot->number;
  snprintf(wanted.name, LONGEST, "%s", name);
  if (!is_followed(name) || !find(&wanted)) {
    if (taken == STAND_INS) refuse("its pointers lead to over 64 procedures that were set elsewhere, such as %s; --exclude some", name);
    wanted.address = (uintptr_t)stand_ins[taken];
    stood_for[taken++] = remember(&names, fortap_key(wanted.address, 0), name);
  }
  return (fortap_procedure)(uintptr_t)(slot->number = wanted.address);
}
