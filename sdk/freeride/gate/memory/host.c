/* The host's memory that a process is parked in. Pinning is twenty times slower than copying, so it is done as the
 * process grows, and never undone. */
#include "backing.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MOST_PIECES = 1 << 15, PORTABLE = 1 };
/* The trainer needs the host's memory too: this part of it is left available. */
enum { LEFT_ONE_IN = 10 };

static char *pieces[MOST_PIECES];
static void *pinned_in;

bool host_is_ready(void) { return tally.account.pinned >= tally.account.taken; }

char *host_at(size_t offset) { return pieces[offset / HOST_PIECE] + offset % HOST_PIECE; }

/* The driver lets go of the pieces with the context in which they were pinned. */
void host_forget_context(void *ended) {
  if (ended == pinned_in) tally.account.pinned = 0;
}

static int64_t bytes_after(const char *text, const char *label) {
  const char *at = strstr(text, label);
  int64_t kibibytes = 0;
  for (; at && *at && *at != '\n'; at++)
    if (*at >= '0' && *at <= '9') kibibytes = 10 * kibibytes + *at - '0';
  return kibibytes * 1024;
}

/* Under such a limit, what we took would be missing for the program's own allocations. */
static bool is_limited(int resource) {
  struct rlimit limit;
  return !getrlimit(resource, &limit) && limit.rlim_cur != RLIM_INFINITY;
}

static bool host_has_room(void) {
  if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA)) return false;
  char text[512] = "";
  int file = open("/proc/meminfo", O_RDONLY | O_CLOEXEC);
  bool known = read(file, text, sizeof text - 1) > 0;
  close(file);
  return known && bytes_after(text, "MemAvailable:") - HOST_PIECE > bytes_after(text, "MemTotal:") / LEFT_ONE_IN;
}

/* Touching its pages here takes that time out of the driver, where launches would wait for it. */
static char *new_piece(void) {
  char *start = mmap(NULL, HOST_PIECE + GRANULE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  madvise(start, HOST_PIECE + GRANULE, MADV_HUGEPAGE);
  madvise(start, HOST_PIECE + GRANULE, MADV_DONTFORK);
  volatile char *piece = start + -(uintptr_t)start % GRANULE;
  for (size_t offset = 0; offset < HOST_PIECE; offset += PAGE_BYTES) piece[offset] = 0;
  return (char *)piece;
}

bool host_grow(bool locked) {
  size_t index = tally.account.pinned / HOST_PIECE;
  /* The last piece may pass the limit, or a task that fills its quota could not be parked. */
  if (index == MOST_PIECES || host_left() <= 0) return false;
  if (!pieces[index] && !(host_has_room() && (pieces[index] = new_piece()))) return false;
  if (!locked) lock_memory();
  /* A context that ended meanwhile took the pins with it. That is no refusal: the caller looks again. */
  bool overtaken = !locked && (!some_context() || index != (size_t)(tally.account.pinned / HOST_PIECE));
  bool grown = !overtaken && some_context() && !vmm.push_context(some_context());
  if (grown) {
    grown = !vmm.pin(pieces[index], HOST_PIECE, PORTABLE);
    vmm.pop_context(&(void *){NULL});
    pinned_in = some_context();
  }
  tally.account.pinned += grown * HOST_PIECE;
  if (!locked) unlock_memory();
  return grown || overtaken;
}
