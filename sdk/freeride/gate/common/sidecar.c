/* The first exchange on the sidecar's socket, as freeride/wire.py defines it. */
#include "common.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 2, FEWEST_TRIES = 4 };

/* With a time limit, a signal or the freezer ends a call on a socket, and nothing starts it again. A stream of signals
 * must not make the wait endless, but one freeze may outlast all patience. */
#define PATIENTLY(call)                                                                                     \
  ({                                                                                                        \
    int64_t outcome, tries = 0, until_ns = now_ns() + PATIENCE_SECONDS * 1000 * MS;                         \
    while ((outcome = (call)) < 0 && errno == EINTR && (++tries < FEWEST_TRIES || now_ns() < until_ns)) {} \
    outcome;                                                                                                \
  })

int new_connection(void) {
  int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
  setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  return connection;
}

/* Sends `page` unless that is NONE. True if the sidecar agrees, and answers with `count` pages: at most three.
 * An older sidecar sends no third, which is then NONE. */
bool greet(int connection, const char *path, const char *hello, int page, int *received, int count) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  if (PATIENTLY(connect(connection, (struct sockaddr *)&address, sizeof address)) < 0) return false;

  union {
    struct cmsghdr header;
    char space[CMSG_SPACE(3 * sizeof(int))];
  } control = {.header = {.cmsg_len = CMSG_LEN(sizeof page), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  __builtin_memcpy(CMSG_DATA(&control.header), &page, sizeof page);
  struct iovec text = {(void *)hello, strlen(hello)};
  struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = &control};
  message.msg_controllen = page == NONE ? 0 : CMSG_SPACE(sizeof page);
  if (PATIENTLY(sendmsg(connection, &message, MSG_NOSIGNAL)) < 0) return false;

  char reply[PAGE_BYTES + 1] = "";
  text = (struct iovec){reply, PAGE_BYTES};
  message.msg_controllen = count ? CMSG_LEN(count * sizeof(int)) : 0;
  if (PATIENTLY(recvmsg(connection, &message, MSG_CMSG_CLOEXEC)) <= 0) return false;
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
  int came = rights ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
  bool agreed = strstr(reply, "\"ok\": true") && came >= least(count, 2);
  if (count == 3) received[2] = NONE;
  for (int i = 0; i < came; i++) {
    __builtin_memcpy(&received[i], CMSG_DATA(rights) + i * sizeof(int), sizeof(int));
    if (!agreed) close(received[i]);
  }
  return agreed;
}
