/* Asks about the memory that side tasks hold, each time over a new connection. The asking thread is the trainer's,
 * so every wait has a deadline. */
#include "observer.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { TEXT_BYTES = 256 };
/* A sidecar answers a recall within a second, if only to say that it is still at work. */
static const int64_t SIDECAR_PATIENCE_NS = 2000 * MS, FREE_PATIENCE_NS = 500 * MS, SILENCE_REMEMBERED_NS = 10000 * MS;

static bool await_reply(int connection, char *reply, int64_t deadline_ns) {
  for (int64_t left_ns; (left_ns = deadline_ns - now_ns()) > 0;) {
    poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, left_ns / MS + 1);
    ssize_t length = recv(connection, reply, TEXT_BYTES - 1, MSG_DONTWAIT);
    if (length >= 0) return reply[length] = 0, length > 0;
    if (errno != EAGAIN && errno != EINTR) break;
  }
  return false;
}

static bool ask(const char *suffix, const char *details, char *reply, int64_t deadline_ns) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  char question[TEXT_BYTES];
  int length = snprintf(question, sizeof question, "{\"version\": 1, \"role\": \"recall\", %s}", details);
  if (snprintf(address.sun_path, sizeof address.sun_path, "%s%s", observed_path(), suffix) >= (int)sizeof address.sun_path)
    return false;
  int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (connection < 0) return false;
  bool answered = !connect(connection, (struct sockaddr *)&address, sizeof address) &&
                  send(connection, question, length, MSG_NOSIGNAL) == length && await_reply(connection, reply, deadline_ns);
  close(connection);
  return answered && strstr(reply, "\"ok\": true");
}

bool recall(struct recall *recall) {
  char details[TEXT_BYTES / 4 * 3], reply[TEXT_BYTES];
  snprintf(details, sizeof details, "\"gpu\": \"%s\", \"bytes\": %lld, \"failed_ns\": %lld, \"tries\": %d", recall->gpu,
           (long long)recall->bytes, (long long)recall->failed_ns, recall->tries);
  bool answered = !recall->of_warden && ask("", details, reply, least(now_ns() + SIDECAR_PATIENCE_NS, recall->deadline_ns));
  if (!answered) answered = recall->of_warden = ask(".warden", details, reply, recall->deadline_ns);
  bool again = answered && strstr(reply, "\"next\": \"retry\"");
  recall->tries += again;
  return (again || (answered && strstr(reply, "\"next\": \"wait\""))) && now_ns() < recall->deadline_ns;
}

int64_t ask_free_bytes(const char *gpu) {
  static const char label[] = "\"free\": ";
  static int64_t quiet_until_ns; /* a sidecar that hangs must not cost every call its patience */
  char details[TEXT_BYTES / 2], reply[TEXT_BYTES];
  int64_t deadline_ns = now_ns() + FREE_PATIENCE_NS, bytes = 0;
  if (now_ns() < LOAD(quiet_until_ns)) return NONE;
  snprintf(details, sizeof details, "\"gpu\": \"%s\"", gpu);
  const char *at = ask("", details, reply, deadline_ns) ? strstr(reply, label) : NULL;
  if (now_ns() >= deadline_ns) STORE(quiet_until_ns, deadline_ns + SILENCE_REMEMBERED_NS);
  if (!at) return NONE;
  for (at += sizeof label - 1; *at >= '0' && *at <= '9' && bytes < INT64_MAX / 16; at++) bytes = 10 * bytes + *at - '0';
  return bytes;
}
