/* The connection over which the sidecar gives its orders, and the accounts that a task's processes share. The pages
 * keep their addresses across reconnections, and the last orders stand while the sidecar is away. */
#include "backing.h"

#include <linux/futex.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The sidecar goes by the lesser of two readings, and one may be under way. */
enum { FRESH_MEASUREMENTS = 3 };
static const int64_t MEASURING_PATIENCE_NS = 500 * MS;
static const int64_t LEAST_CONTEXT = 128 * MIB;

struct tally tally;

static const char *path;
static int connection = NONE;
static int64_t *orders;
static struct account *accounts, *own;
static int64_t measured_bytes = NONE;
static uint64_t measured_siblings;

#define READ(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define WRITE(field) \
  if (own->field != tally.account.field) __atomic_store_n(&own->field, tally.account.field, __ATOMIC_SEQ_CST)

int64_t order_word(int word) { return READ(orders[word]); }

void await_order(int64_t sequence, int64_t timeout_ns) {
  struct timespec timeout = {timeout_ns / (1000 * MS), timeout_ns % (1000 * MS)};
  syscall(SYS_futex, orders, FUTEX_WAIT, (uint32_t)sequence, &timeout);
}

/* The end of a move goes last, since the sidecar then believes the rest. */
void accounts_publish(void) {
  if (!own) return;
  int64_t *obstacle = &tally.account.obstacle;
  for (*obstacle = OBSTACLE_EXPORTED; *obstacle && !tally.obstacles[*obstacle];) --*obstacle;
  WRITE(taken);
  WRITE(resident);
  WRITE(changes);
  WRITE(pinned);
  WRITE(obstacle);
  WRITE(ceiling);
  WRITE(place);
  WRITE(done);
}

void begin_change(void) {
  tally.account.changes++;
  accounts_publish();
}

void end_change(int64_t more_resident) {
  tally.account.resident += more_resident;
  begin_change();
}

int64_t quota_left(void) {
  int64_t left = order_word(ORDERS_QUOTA) - order_word(ORDERS_UNCOUNTED);
  for (int i = 0; i < ACCOUNTS; i++) left -= READ(accounts[i].taken);
  return left;
}

int64_t host_left(void) {
  int64_t left = order_word(ORDERS_HOST);
  for (int i = 0; i < ACCOUNTS; i++) left -= READ(accounts[i].pinned);
  return left;
}

/* It takes first and looks afterwards, so two processes cannot both have the last of the quota. */
bool quota_take(size_t size) {
  if (size > (size_t)order_word(ORDERS_QUOTA)) return false;
  tally.account.taken += size;
  accounts_publish();
  bool fits = quota_left() >= 0;
  if (!fits) tally.account.taken -= size;
  return fits;
}

uint64_t cuda_siblings(void) {
  uint64_t sum = 0;
  for (const struct account *each = accounts; each < accounts + ACCOUNTS; each++)
    if (each != own && READ(each->ceiling)) sum += READ(each->token);
  return sum;
}

bool has_been_measured(void) { return measured_bytes != NONE; }

/* A context takes half a gigabyte of the quota, which only the sidecar can see. It also sees a sibling's end late. */
bool await_measurement(void) {
  uint64_t siblings = cuda_siblings();
  if (has_been_measured() && siblings == measured_siblings && order_word(ORDERS_UNCOUNTED) < measured_bytes + LEAST_CONTEXT)
    return measured_bytes = least(measured_bytes, order_word(ORDERS_UNCOUNTED)), false;
  int64_t wanted = order_word(ORDERS_MEASUREMENTS) + FRESH_MEASUREMENTS, deadline_ns = now_ns() + MEASURING_PATIENCE_NS;
  while (order_word(ORDERS_MEASUREMENTS) < wanted && now_ns() < deadline_ns) sleep_ns(2 * MS);
  measured_bytes = order_word(ORDERS_UNCOUNTED), measured_siblings = siblings;
  return true;
}

static void *place_page(void *at, int access, int descriptor) {
  void *page = mmap(at, PAGE_BYTES, access, MAP_SHARED | (at ? MAP_FIXED : 0), descriptor, 0);
  close(descriptor);
  return page == MAP_FAILED ? at : page;
}

static bool receive_pages(void) {
  char hello[128];
  int pages[2];
  int64_t token = (now_ns() ^ (int64_t)getpid() << 40) | 1;
  sprintf(hello, "{\"version\": 1, \"role\": \"memory\", \"token\": %lld}", (long long)token);
  if (!greet(connection, path, hello, NONE, pages, 2)) return false;
  lock_memory();
  orders = place_page(orders, PROT_READ, pages[0]);
  accounts = place_page(accounts, PROT_READ | PROT_WRITE, pages[1]);
  own = NULL;
  for (int i = 0; orders && accounts && i < ACCOUNTS; i++)
    if (READ(accounts[i].token) == token) own = &accounts[i];
  tally.account.done = 0; /* each sidecar numbers its own moves */
  unlock_memory();
  return own;
}

static void hang_up(void) {
  if (connection != NONE) close(connection);
  connection = NONE;
}

bool accounts_connect(void) {
  if (connection != NONE) {
    struct pollfd end = {.fd = connection};
    if (poll(&end, 1, 0) <= 0) return true;
    if (!(end.revents & POLLNVAL)) close(connection);
  }
  const char *given = path ? NULL : getenv("FREERIDE_SOCKET");
  if (!path && !(given && *given && (path = strdup(given)))) return false;
  connection = new_connection();
  if (connection != NONE && receive_pages()) return true;
  hang_up();
  return false;
}

void accounts_in_child(void) {
  hang_up();
  own = NULL;
  measured_bytes = NONE;
  tally = (struct tally){0};
}
