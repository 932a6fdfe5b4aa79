/* Lets a task's processes share one grant: each says on the task's page when its queued work will end. */
#include "pacer.h"

enum { SEATS = 64 };
/* A process whose work ended this lately still takes its part of the limit in flight. */
static const int64_t LAUNCHING_NS = 2 * MS;
/* After this its seat may be taken, as that of a process that has gone must be. */
static const int64_t AWAY_NS = 1000 * MS;

struct seats {
  int64_t used;
  int64_t ends_ns[SEATS];
};
_Static_assert(sizeof(struct seats) <= PAGE_BYTES / 2, "the first half of the task's page");

/* The seat is this process's for as long as it holds what was last written there. */
static int seat = NONE;
static int64_t told_ns;

static int64_t load(const int64_t *word) { return __atomic_load_n(word, __ATOMIC_SEQ_CST); }

struct siblings siblings_at(int64_t now) {
  const struct seats *seats = (const struct seats *)task_page;
  struct siblings found = {0};
  for (int each = 0, used = least(load(&seats->used), SEATS); each < used; each++) {
    int64_t ends_ns = load(&seats->ends_ns[each]);
    if (each == seat && ends_ns == told_ns) continue;
    found.count += ends_ns > now - LAUNCHING_NS;
    found.queued_ns += most(ends_ns - now, 0);
  }
  return found;
}

void siblings_tell(int64_t now, int64_t queued_ns) {
  struct seats *seats = (struct seats *)task_page;
  if (!queued_ns && told_ns <= now) return;
  int64_t last_ns = told_ns;
  told_ns = now + queued_ns;
  if (seat != NONE && __sync_bool_compare_and_swap(&seats->ends_ns[seat], last_ns, told_ns)) return;
  for (seat = 0; seat < SEATS; seat++) {
    int64_t ends_ns = load(&seats->ends_ns[seat]);
    if (ends_ns > now - AWAY_NS || !__sync_bool_compare_and_swap(&seats->ends_ns[seat], ends_ns, told_ns)) continue;
    for (int64_t used; (used = load(&seats->used)) <= seat;) __sync_bool_compare_and_swap(&seats->used, used, seat + 1);
    return;
  }
  seat = NONE;
}

void siblings_forget(void) { seat = NONE; }
