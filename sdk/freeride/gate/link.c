/* The connection to the sidecar. The pages keep their addresses across reconnections, and read as
 * "no grant" until the first one, so nothing runs while the sidecar is away. */
#include "gate.h"

#include <linux/futex.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static int link_fd = -1;
static int64_t *grant, *report;
static bool warned;

int64_t grant_word(int word) { return __atomic_load_n(&grant[word], __ATOMIC_SEQ_CST); }

void report_word(int word, int64_t value) { __atomic_store_n(&report[word], value, __ATOMIC_SEQ_CST); }

void await_grant_change(int64_t sequence, int64_t timeout_ns) {
  struct timespec timeout = {timeout_ns / (1000 * MS), timeout_ns % (1000 * MS)};
  syscall(SYS_futex, grant, FUTEX_WAIT, (uint32_t)sequence, &timeout);
}

static bool receive_pages(int fd) {
  static const char hello[] = "{\"version\": 1, \"role\": \"launch-gate\"}";
  struct timeval patience = {.tv_sec = 2};
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0) return false;
  if (send(fd, hello, sizeof hello - 1, MSG_NOSIGNAL) < 0) return false;

  int pages[2];
  char reply[PAGE_BYTES];
  union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof pages)];
  } control;
  struct iovec text = {reply, sizeof reply};
  struct msghdr message = {
      .msg_iov = &text, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  if (recvmsg(fd, &message, MSG_CMSG_CLOEXEC) <= 0) return false;
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message); /* a refusal comes without pages */
  if (!rights || rights->cmsg_len != CMSG_LEN(sizeof pages)) return false;
  __builtin_memcpy(pages, CMSG_DATA(rights), sizeof pages);
  int fixed = MAP_SHARED | MAP_FIXED;
  bool mapped = mmap(report, PAGE_BYTES, PROT_READ | PROT_WRITE, fixed, pages[1], 0) != MAP_FAILED &&
                mmap(grant, PAGE_BYTES, PROT_READ, fixed, pages[0], 0) != MAP_FAILED;
  close(pages[0]);
  close(pages[1]);
  return mapped;
}

void link_keep(void) {
  if (link_fd >= 0) {
    struct pollfd hang_up = {.fd = link_fd};
    if (poll(&hang_up, 1, 0) <= 0) return;
    if (!(hang_up.revents & POLLNVAL)) close(link_fd);
  }
  link_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (link_fd >= 0 && receive_pages(link_fd)) {
    warned = false;
    return;
  }
  link_forget();
  if (!warned) fprintf(stderr, "FreeRide: GPU work waits for the sidecar at %s\n", address.sun_path);
  warned = true;
}

void link_forget(void) {
  if (link_fd >= 0) close(link_fd);
  link_fd = -1;
}

bool link_open(void) {
  const char *path = getenv("FREERIDE_SOCKET");
  if (!path || !*path) return false;
  strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  grant = mmap(NULL, PAGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  report = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (grant == MAP_FAILED || report == MAP_FAILED) return false;
  link_keep();
  return true;
}
