/* The loader brings the SDK and the observer into a trainer, or the launch gate into a side task, and leaves
 * its LD_PRELOAD and PYTHONPATH as they are. LD_AUDIT names it, so glibc runs it in every program, twice:
 *
 * 1. As an audit module, before any other code. It starts the program again with LD_AUDIT swapped for a last
 *    LD_PRELOAD, which is the one that glibc obeys. No program may go on under LD_AUDIT: glibc then keeps too
 *    little static TLS for a library such as jemalloc.
 * 2. Preloaded. It swaps the two back, for the program's children, and in Python puts startup/ on PYTHONPATH.
 *
 * It links to nothing, so that any glibc loads it. */
#include <elf.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define WEAK __attribute__((weak, visibility("default")))

#define AUDIT "LD_AUDIT="
#define PRELOAD "LD_PRELOAD="
#define LOADER "/libfreeride_loader.so"
#define OBSERVER "/../freeride/gate/libfreeride_observer.so"
#define GATE "/libfreeride_gate.so" /* only a side pod has it beside the loader */
#define STARTUP "/startup"

enum { MOST_PATH = 512, MOST_COMMAND_LINE = 1 << 20 }; /* glibc ignores an LD_AUDIT longer than 255 */

/* All null in an audit module, which sees nothing of the program. */
extern char **environ WEAK;
extern int setenv(const char *, const char *, int) WEAK;
extern int unsetenv(const char *) WEAK;
extern void Py_NewRef(void) WEAK; /* new in Python 3.10, the oldest that the SDK runs on */

static char **arguments, **variables; /* as the kernel laid them out */

static long kernel(long number, long a, long b, long c) {
#if defined(__x86_64__)
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
#elif defined(__aarch64__)
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
#else
#error "the loader is for x86-64 and AArch64"
#endif
}

static size_t length(const char *text) {
  size_t count = 0;
  while (text[count]) count++;
  return count;
}

/* The rest of `text`, or null if it begins otherwise. */
static const char *after(const char *text, const char *prefix) {
  while (*prefix)
    if (*text++ != *prefix++) return NULL;
  return text;
}

static bool same(const char *text, const char *other) { return text && (text = after(text, other)) && !*text; }

static bool has(const char *text, char letter) {
  while (*text && *text != letter) text++;
  return *text;
}

/* Returns the new end. */
static char *append(char *end, const char *text) {
  while ((*end = *text++)) end++;
  return end;
}

/* Of several entries the last, as glibc has it. */
static const char *value(char **entries, const char *prefix) {
  const char *found = NULL;
  for (; *entries; entries++) found = after(*entries, prefix) ?: found;
  return found;
}

static bool ends_with(const char *text, const char *tail) {
  return length(text) >= length(tail) && same(text + length(text) - length(tail), tail);
}

static bool is_loader(const char *path) {
  return *path == '/' && length(path) < MOST_PATH / 2 && ends_with(path, LOADER) && !has(path, ':');
}

static char *beside(char *path, const char *loader, const char *name) {
  return append(append(path, loader) - length(LOADER), name);
}

static bool attaches(char **entries) { return same(value(entries, "FREERIDE_AUTO_ATTACH="), "1"); }

static bool observes(char **entries) { return same(value(entries, "FREERIDE_WAITS="), "All"); }

static long read_file(const char *path, char *buffer, long most) {
  long descriptor = kernel(SYS_openat, AT_FDCWD, (long)path, O_RDONLY), size = 0, more;
  if (descriptor < 0) return 0;
  while (size < most && (more = kernel(SYS_read, descriptor, (long)buffer + size, most - size)) > 0) size += more;
  kernel(SYS_close, descriptor, 0, 0);
  return size;
}

static bool begins_with(const char *path, const char *magic) {
  char start[8] = {0};
  read_file(path, start, 4);
  return after(start, magic);
}

static unsigned long auxiliary(unsigned long type) {
  char **end = variables;
  while (*end++) continue;
  for (unsigned long *pair = (unsigned long *)end; pair[0] != AT_NULL; pair += 2)
    if (pair[0] == type) return pair[1];
  return 0;
}

/* These lose track of a program that starts twice. */
static bool is_debugger(void) {
  const char *file = (const char *)auxiliary(AT_EXECFN) ?: "";
  return ends_with(file, "/gdb") || ends_with(file, "/cuda-gdb") || ends_with(file, "/valgrind");
}

/* By the file's own name, so that the process keeps its name too. */
static void start_file_again(char **entries) {
  const char *file = (const char *)auxiliary(AT_EXECFN);
  if (!file || !auxiliary(AT_BASE)) return; /* or it was started as `ld.so PROGRAM` */
  char **own = arguments;
  if (begins_with(file, "#!")) { /* the kernel will put the interpreter in front again */
    while (*own && !same(*++own, file)) continue;
  } else if (!begins_with(file, ELFMAG)) {
    return;
  }
  if (*own) kernel(SYS_execve, (long)file, (long)own, (long)entries);
}

__attribute__((noinline)) static void start_command_line_again(char **entries) {
  static char line[MOST_COMMAND_LINE];
  long size = read_file("/proc/self/cmdline", line, sizeof line), count = 0;
  if (!size || size == sizeof line) return;
  for (long at = 0; at < size; at++) count += !line[at];
  char *words[count + 1], *word = line;
  for (long at = 0; at < count; at++, word += length(word) + 1) words[at] = word;
  words[count] = NULL;
  kernel(SYS_execve, (long)"/proc/self/exe", (long)words, (long)entries);
}

/* Returns only if the program is to go on as it is. A version of 0 has glibc unload us without a word. */
EXPORT unsigned la_version(unsigned version) {
  (void)version;
  if (!variables || value(variables, "LD_TRACE_LOADED_OBJECTS=")) return 0; /* that is ldd */
  size_t count = 0;
  while (variables[count]) count++;
  char *entries[count + 1], **end = entries;
  const char *loader = NULL;
  for (char **entry = variables; *entry; entry++) {
    const char *modules = after(*entry, AUDIT);
    if (!modules) *end++ = *entry;
    else if (is_loader(modules)) loader = modules;
    else return 0; /* the program's own modules */
  }
  if (!loader) return 0;

  const char *own = value(variables, PRELOAD) ?: "";
  char preload[sizeof PRELOAD + length(own) + 2 * MOST_PATH], library[MOST_PATH];
  beside(library, loader, GATE);
  bool gates = begins_with(library, ELFMAG);
  bool wanted = (gates || attaches(variables) || observes(variables)) && !is_debugger();
  if (wanted && !has(loader, ' ')) { /* a space would end the path */
    char *rest = append(preload, PRELOAD);
    if (gates) rest = append(append(rest, library), ":"); /* first, or a library that replaces dlsym would hide it */
    rest = append(append(rest, own), ":");
    beside(library, loader, OBSERVER);
    if (!gates && observes(variables) && begins_with(library, ELFMAG)) rest = append(append(rest, library), ":");
    append(rest, loader);
    *end++ = preload;
  }
  *end = NULL;
  start_file_again(entries);
  start_command_line_again(entries);
  return 0;
}

/* In place, since some programs never look at `environ`. Returns our path, if there was something to swap. */
static const char *swap_back(char **entries) {
  static char audit[sizeof AUDIT + MOST_PATH];
  if (!entries || value(entries, AUDIT)) return NULL;
  char **last = NULL;
  for (; *entries; entries++)
    if (after(*entries, PRELOAD)) last = entries;
  if (!last || !has(*last, ':')) return NULL;
  const char *loader = *last + length(*last);
  while (loader[-1] != ':') loader--;
  if (!is_loader(loader)) return NULL;
  append(append(audit, AUDIT), loader);
  *last = audit;
  return loader;
}

/* Python would never get to startup/ after -I, -E or -S. */
static bool is_isolated(char **words) {
  while (*words && *++words && **words == '-')
    for (const char *flag = *words + 1; *flag; flag++) {
      if (has("IES", *flag)) return true;
      if (*flag == '-' && flag[1] == 'c' && words[1]) { /* --check-hash-based-pycs MODE */
        words++;
        break;
      }
      if (has("cm-", *flag)) return false;
      if (!has("WX", *flag)) continue;
      words += !flag[1]; /* its value */
      break;
    }
  return false;
}

/* startup/sitecustomize.py takes this back. */
static void lead_python_to_startup(const char *loader) {
  const char *own = value(environ, "PYTHONPATH=");
  char path[MOST_PATH + length(own ?: "") + 1];
  beside(path, loader, STARTUP "/sitecustomize.py");
  char first;
  if (!read_file(path, &first, 1)) return; /* then nothing would */
  char *end = beside(path, loader, STARTUP);
  if (own && *own) append(append(end, ":"), own);
  int failed = own ? setenv("FREERIDE_OWN_PYTHONPATH", own, true) : unsetenv("FREERIDE_OWN_PYTHONPATH");
  if (!failed) setenv("PYTHONPATH", path, true);
}

__attribute__((constructor)) static void begin(int count, char **words, char **entries) {
  (void)count;
  arguments = words, variables = entries;
  if (!&environ) return;
  const char *loader = swap_back(entries);
  swap_back(environ); /* a copy, if another library has set a variable already */
  if (loader && environ && Py_NewRef && attaches(environ) && !is_isolated(words)) lead_python_to_startup(loader);
}

/* A program built with AddressSanitizer would refuse to start beside any preloaded library. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
