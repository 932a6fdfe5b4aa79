/* One GPU's signal page, and its connection to the sidecar. */
#include "observer.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DEFAULT_FOLDER "/var/run/freeride"
enum { HIGH_DESCRIPTOR = 768 };

const char *sidecar_path(void) {
  const char *path = getenv("FREERIDE_SOCKET");
  if (path && *path) return strdup(path);
  return access(DEFAULT_FOLDER, F_OK) ? NULL : DEFAULT_FOLDER "/freeride.sock";
}

/* System calls are made directly where libc's function is recent, or would let a thread be cancelled. */
static uint64_t inode_of_socket(int descriptor) {
  struct stat status;
  return syscall(SYS_fstat, descriptor, &status) || !S_ISSOCK(status.st_mode) ? 0 : status.st_ino;
}

/* A program may close every descriptor, and then get the same number for something of its own. */
static bool has_connection(const struct gpu *gpu) {
  return LOAD(gpu->inode) && inode_of_socket(gpu->connection) == LOAD(gpu->inode);
}

static void ring(const struct gpu *gpu) {
  if (has_connection(gpu)) syscall(SYS_sendto, gpu->connection, "", 1L, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0L);
}

static void describe(struct gpu *gpu, uint32_t sequence, int event) {
  gpu->page->ring[sequence % RING_SLOTS] =
      (struct marker){.sequence = sequence, .event = event, .at_ns = now_ns(), .kind = "idle"};
}

/* A launch that comes before the swap cancels the announcement. One that comes after it publishes both markers. */
void announce_idle(struct gpu *gpu) {
  uint32_t closed = LOAD(gpu->page->reached);
  STORE(gpu->opened, closed + 1);
  describe(gpu, gpu->opened, EVENT_OPEN);
  if (SWAP_IF(gpu->state, QUIET, IDLE) && SWAP_IF(gpu->page->reached, closed, gpu->opened)) ring(gpu);
}

/* Threads that end one idle period together each write the same marker, so none need wait for another. */
void announce_busy(struct gpu *gpu) {
  if (LOAD(gpu->state) == QUIET) SWAP_IF(gpu->state, QUIET, BUSY);
  if (LOAD(gpu->state) != IDLE) return;
  uint32_t sequence = LOAD(gpu->opened) + 1;
  if (LOAD(gpu->page->reached) != sequence) describe(gpu, sequence, EVENT_CLOSE);
  STORE(gpu->page->reached, sequence);
  STORE(gpu->state, BUSY);
  ring(gpu);
}

void drop_connection(struct gpu *gpu) {
  if (has_connection(gpu)) close(gpu->connection);
  STORE(gpu->inode, 0);
}

/* The connection keeps one number, far from those in use, so a doorbell cannot reach a socket of the trainer's. */
static bool renew_socket(struct gpu *gpu) {
  int fresh = new_connection();
  if (fresh < 0) return false;
  int kept = has_connection(gpu) ? dup3(fresh, gpu->connection, O_CLOEXEC) : fcntl(fresh, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
  if (kept >= 0) close(fresh);
  gpu->connection = kept >= 0 ? kept : fresh;
  STORE(gpu->inode, inode_of_socket(gpu->connection));
  return true;
}

/* The new page takes the old one's address and goes on with its numbers. Returns its descriptor, or NONE. */
static int renew_page(struct gpu *gpu) {
  int descriptor = syscall(SYS_memfd_create, "freeride-signals", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (descriptor < 0) return NONE;
  uint64_t reached = gpu->page ? LOAD(gpu->page->reached) : 0;
  void *page = MAP_FAILED;
  if (!ftruncate(descriptor, SIGNAL_BYTES) && !fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
    page = mmap(gpu->page, SIGNAL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | (gpu->page ? MAP_FIXED : 0), descriptor, 0);
  if (page == MAP_FAILED) {
    close(descriptor);
    return NONE;
  }
  gpu->page = page;
  STORE(gpu->page->reached, reached);
  return descriptor;
}

void name_gpu(char *name, const unsigned char *uuid) {
  name += sprintf(name, "GPU");
  for (int i = 0; i < 16; i++) name += sprintf(name, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", uuid[i]);
}

static bool introduce(struct gpu *gpu, const char *path) {
  char hello[128];
  sprintf(hello, "{\"version\": 1, \"role\": \"observer\", \"gpu\": \"%s\"}", gpu->name);
  int page = renew_socket(gpu) ? renew_page(gpu) : NONE;
  if (page == NONE) return false;
  bool agreed = greet(gpu->connection, path, hello, page, NULL, 0);
  close(page);
  /* An answer that comes too late must not leave the sidecar waiting for markers. */
  if (!agreed && has_connection(gpu)) shutdown(gpu->connection, SHUT_RDWR);
  return agreed;
}

/* A new sidecar takes the GPU for busy, so an idle period is announced to it afresh. */
void keep_connection(struct gpu *gpu, const char *path) {
  if (gpu->connected && has_connection(gpu) && poll(&(struct pollfd){.fd = gpu->connection}, 1, 0) <= 0) return;
  STORE(gpu->connected, false);
  announce_busy(gpu);
  STORE(gpu->connected, introduce(gpu, path));
}
