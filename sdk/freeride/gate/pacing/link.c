/* The connection to the sidecar. The pages keep their addresses across reconnections, and read as
 * "no grant" until the first one, so nothing runs while the sidecar is away. */
#include "gate.h"

#include <linux/futex.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *path;
static int link_fd = -1;
static int64_t *grant, *report;
int64_t *task_page;
static bool warned;

int64_t grant_word(int word) { return __atomic_load_n(&grant[word], __ATOMIC_SEQ_CST); }

void report_word(int word, int64_t value) { __atomic_store_n(&report[word], value, __ATOMIC_SEQ_CST); }

/* Each sidecar's page counts from zero. */
void report_more(int word, int64_t more) { __atomic_add_fetch(&report[word], more, __ATOMIC_SEQ_CST); }

void await_grant_change(int64_t sequence, int64_t timeout_ns) {
  struct timespec timeout = {timeout_ns / (1000 * MS), timeout_ns % (1000 * MS)};
  syscall(SYS_futex, grant, FUTEX_WAIT, (uint32_t)sequence, &timeout);
}

static bool receive_pages(int fd) {
  int pages[3];
  if (!greet(fd, path, "{\"version\": 1, \"role\": \"launch-gate\"}", NONE, pages, 3)) return false;
  int fixed = MAP_SHARED | MAP_FIXED;
  bool mapped =
      mmap(report, PAGE_BYTES, PROT_READ | PROT_WRITE, fixed, pages[1], 0) != MAP_FAILED &&
      (pages[2] == NONE || mmap(task_page, PAGE_BYTES, PROT_READ | PROT_WRITE, fixed, pages[2], 0) != MAP_FAILED) &&
      mmap(grant, PAGE_BYTES, PROT_READ, fixed, pages[0], 0) != MAP_FAILED;
  for (int i = 0; i < 3 && pages[i] != NONE; i++) close(pages[i]);
  return mapped;
}

void link_keep(void) {
  if (link_fd >= 0) {
    struct pollfd hang_up = {.fd = link_fd};
    if (poll(&hang_up, 1, 0) <= 0) return;
    if (!(hang_up.revents & POLLNVAL)) close(link_fd);
  }
  link_fd = new_connection();
  if (link_fd >= 0 && receive_pages(link_fd)) {
    warned = false;
    return;
  }
  link_forget();
  if (!warned) fprintf(stderr, "FreeRide: GPU work waits for the sidecar at %s\n", path);
  warned = true;
}

void link_forget(void) {
  if (link_fd >= 0) close(link_fd);
  link_fd = -1;
}

bool link_open(void) {
  path = getenv("FREERIDE_SOCKET");
  if (!path || !*path || !(path = strdup(path))) return false;
  /* Writable, since a futex on anonymous memory that is not fails at once, and the waits would spin. */
  grant = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  report = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  task_page = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (grant == MAP_FAILED || report == MAP_FAILED || task_page == MAP_FAILED) return false;
  link_keep();
  return true;
}
