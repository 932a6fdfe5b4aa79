/* Keeps pauses out of what a program times, so that an autotuner chooses what it would alone.
 *
 * A timed stretch runs from one record of an event that keeps time to the thread's next. The first waits until the
 * grant has room for a stretch like the recent ones. XLA, TensorRT and nvbench put a delay kernel in front: one thread
 * that spins until the host has queued the whole stretch. Then it is that kernel which waits for the room. */
#include "intercept.h"
#include "pacer.h"

enum { TIMED_EVENTS = 1 << 14 };
/* Events keep time by default, so many programs have such events and never read them. */
enum { MOST_UNREAD = 4096 };
static const int64_t ENDLESS_NS = 100 * MS;
/* An autotuner repeats a candidate for less than this. A program that times the same work for longer is timing its
 * steps, and must not lose the end of every bubble to that. */
static const int64_t TUNING_NS = 300 * MS;

static void *timed_events[TIMED_EVENTS];
static int unread;
static uint64_t delay_family;

static THREAD_LOCAL struct {
  bool open, guessed;
  int64_t began_ns, cost_ns, unseen_ns;
  int64_t recent_ns;     /* the room that the latest stretches needed; 0 before the first */
  int64_t repeated_ns;   /* the length of all stretches since the last launch of new work */
  int64_t last_cost_ns;  /* of the launch before, which is often a trial of what is to be timed */
  uint64_t last_family;  /* of that launch, if it had one thread */
} own;

static void **place_of(void *event) { return &timed_events[mix(0, (uint64_t)event) % TIMED_EVENTS]; }

static int64_t length_ns(void) { return most(own.cost_ns, now_ns() - own.began_ns); }

enum stretch stretch_now(void) {
  if (!own.open) return NO_STRETCH;
  int64_t ns = length_ns();
  if (ns > LONGEST_STRETCH_NS) return ns > ENDLESS_NS ? ENDLESS_STRETCH : LONG_STRETCH;
  return own.guessed ? GUESSED_STRETCH : KNOWN_STRETCH;
}

static int64_t room_ns(void) {
  if (own.repeated_ns > TUNING_NS) return 0;
  return own.recent_ns ? least(most(own.recent_ns, own.last_cost_ns * 5 / 4), LONGEST_STRETCH_NS) : LONGEST_STRETCH_NS;
}

static bool is_read(void) { return __atomic_load_n(&unread, __ATOMIC_RELAXED) < MOST_UNREAD; }

/* A little more than the stretch's, whose first record asks again. */
int64_t stretch_room_ns(const struct work *work, const struct estimate *estimate) {
  if (!work->is_one_thread || own.open || !is_read()) return 0;
  bool may_delay = !estimate->seen || work->family == __atomic_load_n(&delay_family, __ATOMIC_RELAXED);
  return may_delay ? least(room_ns(), grant_word(GRANT_LONGEST_NS) / 2) + least(estimate->ns, MS) : 0;
}

int64_t stretch_unseen_ns(void) { return own.unseen_ns; }

void stretch_add(const struct work *work) {
  own.last_family = work->is_one_thread ? work->family : 0;
  if (!work->is_one_thread) own.last_cost_ns = work->cost_ns;
  own.cost_ns += work->cost_ns;
  own.unseen_ns += work->unseen * work->cost_ns;
  own.guessed |= work->guessed;
  if (work->guessed) own.repeated_ns = 0;
}

static void begin(void) {
  if (own.last_family) __atomic_store_n(&delay_family, own.last_family, __ATOMIC_RELAXED);
  __atomic_add_fetch(&unread, 1, __ATOMIC_RELAXED);
  pacer_await_room(room_ns(), own.last_family);
  own.open = true;
  own.guessed = false;
  own.cost_ns = own.unseen_ns = own.last_family = 0;
  own.began_ns = now_ns();
}

static void end(void) {
  int64_t ns = length_ns(), needed_ns = ns > LONGEST_STRETCH_NS ? 1 : own.guessed ? 2 * ns + 2 * MS : ns + 500 * US;
  own.recent_ns = most(needed_ns, (own.recent_ns ?: LONGEST_STRETCH_NS) * 7 / 8);
  own.repeated_ns += ns;
  own.open = false;
  own.last_family = own.last_cost_ns = 0;
}

int stretch_intercept(const struct call *call, driver_call *real, const uint64_t *x) {
  if (call->what == EVENT_READ) {
    __atomic_store_n(&unread, 0, __ATOMIC_RELAXED);
    if (own.open && own.cost_ns == 0) own.open = false; /* its last record was taken for a first */
  } else if (call->what == EVENT_RECORD && __atomic_load_n(place_of((void *)x[0]), __ATOMIC_RELAXED) == (void *)x[0]) {
    if (own.open && own.cost_ns) end();
    else if (x[0] && is_read() && pacer_context(stream_of(call, x))) begin();
  }
  int result = invoke(real, x);
  if (call->what == EVENT_CREATE && !result) {
    void *event = *(void **)x[0];
    if (x[1] & UNTIMED_EVENT) __sync_bool_compare_and_swap(place_of(event), event, NULL);
    else __atomic_store_n(place_of(event), event, __ATOMIC_RELAXED);
  }
  return result;
}
