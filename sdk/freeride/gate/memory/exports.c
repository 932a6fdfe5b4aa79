/* cuIpcGetMemHandle and cuIpcOpenMemHandle, which the driver refuses for virtual memory. A handle names a socket of
 * the exporting process, and holds a secret for which that gives the memory's descriptor. */
#include "backing.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "gate.h"

enum { HANDLE_BYTES = 64 };
#define MARK 0x6564695265657246ULL

struct ticket {
  uint64_t mark, socket, secret, size, offset;
};

static struct export {
  const struct physical *physical;
  uint64_t secret;
  int descriptor;
  struct export *next;
} *exports;
static uint64_t socket_name;
static int listener = NONE;

union rights {
  struct cmsghdr header;
  char space[CMSG_SPACE(sizeof(int))];
};

static uint64_t random_word(void) {
  uint64_t word = 0;
  return syscall(SYS_getrandom, &word, sizeof word, 0) == sizeof word ? word : 0;
}

static struct sockaddr_un address_of(uint64_t name) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  sprintf(address.sun_path + 1, "freeride-%016llx", (unsigned long long)name);
  return address;
}

static void answer(int caller) {
  uint64_t secret;
  struct timeval patience = {.tv_sec = 10};
  setsockopt(caller, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  if (recv(caller, &secret, sizeof secret, 0) != sizeof secret) return;
  union rights rights = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  struct msghdr message = {.msg_iov = &(struct iovec){"", 1}, .msg_iovlen = 1, .msg_control = &rights};
  message.msg_controllen = sizeof rights;
  lock_memory();
  for (const struct export *each = exports; each; each = each->next) {
    if (each->secret != secret) continue;
    memcpy(CMSG_DATA(&rights.header), &each->descriptor, sizeof(int));
    sendmsg(caller, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
  }
  unlock_memory();
}

static void *serve(void *unused) {
  for (;;) {
    int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (caller < 0) {
      sleep_ns(100 * MS);
      continue;
    }
    answer(caller);
    close(caller);
  }
  return unused;
}

static bool is_serving(void) {
  if (listener != NONE) return true;
  struct sockaddr_un address = address_of(socket_name = random_word());
  listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (!bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, 64) && start_thread(serve))
    return true;
  exports_in_child();
  return false;
}

void exports_in_child(void) {
  if (listener != NONE) close(listener);
  listener = NONE;
  while (exports) withdraw_export(exports->physical);
}

int export_block(void *handle, const struct block *block) {
  struct physical *physical = physical_at(block->span.address);
  struct export *export = exports;
  while (export && export->physical != physical) export = export->next;
  if (!export) {
    struct export made = {physical, random_word(), NONE, exports};
    if (!made.secret || !is_serving() || !(export = malloc(sizeof made))) return NO_MEMORY;
    int result = vmm.export(&made.descriptor, physical->handle, POSIX_HANDLE, 0);
    if (result) return free(export), result;
    *export = made, exports = export;
    physical_export(physical);
  }
  struct span extent = block_extent(block);
  struct ticket ticket = {MARK, socket_name, export->secret, extent.size, block->span.address - extent.address};
  memcpy(memset(handle, 0, HANDLE_BYTES), &ticket, sizeof ticket);
  return 0;
}

void withdraw_export(const struct physical *physical) {
  struct export **link = &exports;
  while (*link && (*link)->physical != physical) link = &(*link)->next;
  struct export *export = *link;
  if (!export) return;
  *link = export->next;
  close(export->descriptor);
  free(export);
}

bool is_own_export(const void *handle) { return !memcmp(handle, &(uint64_t){MARK}, sizeof(uint64_t)); }

/* It waits without a limit, since both processes may be frozen for long. The other's end ends the wait. */
static int fetch(const struct ticket *ticket) {
  struct sockaddr_un address = address_of(ticket->socket);
  union rights rights;
  struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1}, .msg_iovlen = 1, .msg_control = &rights};
  message.msg_controllen = sizeof rights;
  int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), descriptor = NONE;
  if (!connect(connection, (struct sockaddr *)&address, sizeof address) &&
      send(connection, &ticket->secret, sizeof ticket->secret, MSG_NOSIGNAL) > 0 &&
      TEMP_FAILURE_RETRY(recvmsg(connection, &message, MSG_CMSG_CLOEXEC)) > 0 && CMSG_FIRSTHDR(&message))
    memcpy(&descriptor, CMSG_DATA(&rights.header), sizeof descriptor);
  close(connection);
  return descriptor;
}

int import_block(uint64_t *address, const void *handle) {
  struct ticket ticket;
  memcpy(&ticket, handle, sizeof ticket);
  int descriptor = fetch(&ticket);
  if (descriptor == NONE) return UNKNOWN_HANDLE;
  uint64_t imported, start;
  pacer_enter();
  lock_memory();
  int result = vmm.import(&imported, (void *)(intptr_t)descriptor, POSIX_HANDLE);
  if (!result) {
    result = map_writable(&start, ticket.size, imported);
    vmm.release(imported);
  }
  if (!result && !block_note(start, ticket.size, IMPORTED, own_context())) {
    unmap_writable(start, ticket.size);
    result = NO_MEMORY;
  }
  unlock_memory();
  pacer_leave();
  close(descriptor);
  if (!result) *address = start + ticket.offset;
  return result;
}
