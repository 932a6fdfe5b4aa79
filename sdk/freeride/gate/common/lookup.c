/* Finds the functions that this library stands in front of. */
#include "common.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

USE_OLDEST(dlerror);
USE_OLDEST(dlopen);
USE_OLDEST(dlvsym);
#pragma weak dlvsym

/* musl has no dlvsym to get past our own dlsym with. Its handles begin as glibc's do. */
static void *dlsym_of_musl(void) {
  const struct link_map *libc = dlopen("libc.so", RTLD_LAZY);
  const ElfW(Sym) *symbol = NULL;
  const char *names = NULL;
  for (const ElfW(Dyn) *entry = libc->l_ld; entry->d_tag; entry++) {
    if (entry->d_tag == DT_SYMTAB) symbol = (const void *)(libc->l_addr + entry->d_un.d_ptr);
    if (entry->d_tag == DT_STRTAB) names = (const void *)(libc->l_addr + entry->d_un.d_ptr);
  }
  while (strcmp(names + symbol->st_name, "dlsym")) symbol++;
  return (void *)(libc->l_addr + symbol->st_value);
}

static dlsym_function *libc_dlsym(void) {
  static dlsym_function *found;
  if (!found) found = dlvsym ? dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC) : dlsym_of_musl();
  return found;
}

/* That of a library preloaded after this one, or else libc's. */
dlsym_function *next_dlsym(void) {
  static dlsym_function *found;
  if (!found) found = libc_dlsym()(RTLD_NEXT, "dlsym");
  return found;
}

/* The driver is never closed again, so it cannot be unloaded under a thread of ours. */
static void *in_driver(const char *symbol, int flags) {
  void *driver = dlopen(is_nvml(symbol) ? "libnvidia-ml.so.1" : "libcuda.so.1", RTLD_LAZY | flags);
  void *found = driver ? libc_dlsym()(driver, symbol) : NULL;
  dlerror(); /* not the program's error */
  return found;
}

void *driver_function(const char *symbol) { return in_driver(symbol, 0); }

/* What the program would have been linked to without this library. */
void *next_function(const char *symbol, bool may_load_driver) {
  void *found = libc_dlsym()(RTLD_NEXT, symbol);
  return found ? found : in_driver(symbol, may_load_driver ? 0 : RTLD_NOLOAD);
}
