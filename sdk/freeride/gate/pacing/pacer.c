/* Holds work until there is a grant, and bounds the time in flight.
 *
 * A watcher thread follows a program that has stopped launching, so that the sidecar learns when the GPU has drained.
 */
#include "pacer.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NON_BLOCKING_STREAM = 1 };
/* Work that would pass the limit in flight goes when this little is left, so that the GPU never waits for it. */
static const int64_t LEAD_NS = 300 * US;
static const int64_t PATIENCE_NS = 100 * MS, IDLE_NAP_NS = 2 * MS, LONGEST_NAP_NS = 300 * US;

struct pacing_driver pacing_driver;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started, enabled, exiting, has_captured;
static int entered, holds, captures;
static int64_t resumed_under = -1;
static struct series *all_series;
static int behind_series; /* the threads that wait for one to end */
static struct work *submitting;
static THREAD_LOCAL int entered_here;
static THREAD_LOCAL bool submitting_here, in_series;

/* What a launch needs of a grant. */
struct need {
  int64_t work_ns;
  int64_t room_ns;   /* before the deadline, for it and what must follow it without a pause */
  int64_t excess_ns; /* by which it may pass the limit in flight */
  bool is_urgent;    /* it goes at once if a delay kernel is waiting for it */
};

static void nap(int64_t ns) {
  pthread_mutex_unlock(&lock);
  sleep_ns(ns);
  pthread_mutex_lock(&lock);
}

static bool joins_legacy_stream(void *stream) {
  unsigned flags = 0;
  return stream == PER_THREAD_STREAM || pacing_driver.stream_flags(stream, &flags) || !(flags & NON_BLOCKING_STREAM);
}

/* Whether two threads' launches on these streams run one after the other. */
static bool are_ordered(void *stream, void *other) {
  if (stream == other) return stream != PER_THREAD_STREAM;
  return (stream == LEGACY_STREAM && joins_legacy_stream(other)) ||
         (other == LEGACY_STREAM && joins_legacy_stream(stream));
}

static bool would_break_series(void *stream) {
  for (const struct series *each = in_series ? NULL : all_series; each; each = each->next)
    if (are_ordered(stream, each->stream)) return true;
  return false;
}

static bool is_submitting_on(void *stream) {
  for (const struct work *each = submitting; each; each = each->next)
    if (are_ordered(stream, each->stream)) return true;
  return false;
}

static void await_release(void) {
  int seen = holds;
  pthread_mutex_unlock(&lock);
  syscall(SYS_futex, &holds, FUTEX_WAIT_PRIVATE, seen, &(struct timespec){.tv_nsec = PATIENCE_NS});
  pthread_mutex_lock(&lock);
}

static bool fits(const struct need *need) {
  if ((holds && !entered_here) || flight_is_full()) return false;
  /* Holding it would keep the GPU no freer: the delay kernel would spin until it gave up. */
  if (need->is_urgent && flight_is_delayed()) return true;
  int64_t now = now_ns(), ahead_ns = flight_queued_ns(now);
  struct siblings others = siblings_at(now);
  int64_t limit_ns = grant_word(GRANT_IN_FLIGHT_NS) / (others.count + 1) + need->excess_ns;
  if (ahead_ns > most(limit_ns - need->work_ns, least(limit_ns, LEAD_NS))) return false;
  /* What is ahead counts one and a half times, so the queue shortens as the deadline nears, and with
   * it the error of the predictions. Room was set aside for what is unknown in a timed stretch. */
  if (need->excess_ns) ahead_ns = most(ahead_ns - stretch_unseen_ns(), 0);
  return now + ahead_ns * 3 / 2 + others.queued_ns + need->room_ns <= grant_word(GRANT_DEADLINE_NS);
}

/* Says so first, and then looks again: the sidecar and the siblings do the same, so one of each pair sees the other. */
static bool claim(const struct need *need) {
  bool claimed = fits(need);
  if (!claimed && !flight_is_empty()) {
    flight_retire();
    if (!flight_is_fenced() && !fits(need)) flight_catch_up();
    claimed = fits(need);
  }
  int64_t now = now_ns(), queued_ns = flight_queued_ns(now);
  if (claimed) {
    flight_set_busy(true);
    siblings_tell(now, queued_ns + need->work_ns);
    claimed = fits(need);
  }
  if (!claimed) siblings_tell(now, queued_ns);
  return claimed;
}

/* Sleeps until the answer may be different. */
static void wait_for(const struct need *need, int64_t sequence) {
  int64_t now = now_ns();
  if (!flight_is_empty()) {
    nap(least(most(flight_queued_ns(now) / 8, 10 * US), LONGEST_NAP_NS));
    return;
  }
  flight_set_busy(false);
  report_word(REPORT_NEED_NS, most(need->room_ns, 1));
  if (holds) return await_release();
  bool may_yet_fit = now + need->room_ns <= grant_word(GRANT_DEADLINE_NS); /* once a sibling's work has ended */
  pthread_mutex_unlock(&lock);
  await_grant_change(sequence, may_yet_fit ? LONGEST_NAP_NS : PATIENCE_NS);
  pthread_mutex_lock(&lock);
}

static struct need need_of(const struct work *work, const struct estimate *estimate, enum stretch stretch) {
  /* One bad sample must not shut work out for good: give it another try in a long bubble. */
  int64_t ns = estimate->confirmed ? estimate->ns : least(estimate->ns, grant_word(GRANT_LONGEST_NS) * 3 / 4);
  /* Waiting for guessed work would leave the GPU idle in a timed stretch, since a guess is mostly too long. */
  bool hurries = stretch == GUESSED_STRETCH || (stretch == KNOWN_STRETCH && !estimate->confirmed);
  return (struct need){.work_ns = ns,
                       .room_ns = hurries && !estimate->seen ? 0 : most(ns, stretch_room_ns(work, estimate)),
                       .excess_ns = hurries ? LONGEST_STRETCH_NS : 0,
                       .is_urgent = stretch != NO_STRETCH && stretch != ENDLESS_STRETCH};
}

static void admit(struct work *work) {
  enum stretch stretch = stretch_now();
  bool in_short_stretch = stretch == KNOWN_STRETCH || stretch == GUESSED_STRETCH, waited = false, is_behind = false;
  pthread_mutex_lock(&lock);
  struct estimate estimate = durations_estimate(work, in_short_stretch);
  int64_t sequence;
  for (;; waited = true) {
    if (would_break_series(work->stream)) {
      behind_series += !is_behind;
      is_behind = true;
      nap(flight_is_empty() ? IDLE_NAP_NS : LONGEST_NAP_NS);
      continue;
    }
    sequence = grant_word(GRANT_SEQUENCE);
    struct need need = need_of(work, &estimate, stretch);
    if (claim(&need)) break;
    wait_for(&need, sequence);
    if (!estimate.confirmed) estimate = durations_estimate(work, in_short_stretch);
  }
  behind_series -= is_behind;
  if (waited) report_word(REPORT_NEED_NS, 0);

  work->began_ns = now_ns();
  if (sequence != resumed_under) report_word(REPORT_RESUMED_NS, work->began_ns);
  resumed_under = sequence;
  work->cost_ns = most(estimate.ns, US);
  work->guessed = !estimate.confirmed;
  work->unseen = !estimate.seen;
  flight_begin(work, estimate.wants_timing);
  work->next = submitting;
  submitting = work;
  pthread_mutex_unlock(&lock);
  stretch_add(work);
}

int pacer_submit(struct work *work, driver_call *real, const uint64_t *x) {
  admit(work);
  submitting_here = true;
  int result = invoke(real, x);
  submitting_here = false;
  pthread_mutex_lock(&lock);
  flight_end(work, result == 0);
  struct work **link = &submitting;
  while (*link != work) link = &(*link)->next;
  *link = work->next;
  pthread_mutex_unlock(&lock);
  return result;
}

bool pacer_is_submitting(void) { return submitting_here; }

/* Returns once that much work could follow without a pause. */
void pacer_await_room(int64_t room_ns, bool behind_one_thread) {
  pthread_mutex_lock(&lock);
  if (behind_one_thread) flight_mark_delay();
  bool waited = false;
  for (;; waited = true) {
    int64_t sequence = grant_word(GRANT_SEQUENCE);
    struct need need = {.room_ns = least(room_ns, grant_word(GRANT_LONGEST_NS) / 2), .is_urgent = behind_one_thread};
    if (claim(&need)) break;
    wait_for(&need, sequence);
  }
  if (waited) report_word(REPORT_NEED_NS, 0);
  pthread_mutex_unlock(&lock);
}

int64_t pacer_measured_ns(uint64_t key) {
  pthread_mutex_lock(&lock);
  if (!durations_measured_ns(key)) flight_retire();
  int64_t ns = durations_measured_ns(key);
  pthread_mutex_unlock(&lock);
  return ns;
}

/* Threads that waited for the last series go first, or a loop of them would shut those out. */
void pacer_begin_series(struct series *series) {
  pthread_mutex_lock(&lock);
  while (behind_series && !all_series) nap(LONGEST_NAP_NS);
  if (would_break_series(series->stream)) {
    behind_series++;
    while (would_break_series(series->stream)) nap(flight_is_empty() ? IDLE_NAP_NS : LONGEST_NAP_NS);
    behind_series--;
  }
  series->next = all_series;
  all_series = series;
  in_series = true;
  while (is_submitting_on(series->stream)) nap(50 * US);
  pthread_mutex_unlock(&lock);
}

void pacer_end_series(struct series *series) {
  pthread_mutex_lock(&lock);
  struct series **link = &all_series;
  while (*link != series) link = &(*link)->next;
  *link = series->next;
  in_series = false;
  pthread_mutex_unlock(&lock);
}

bool pacer_is_enabled(void) {
  pacer_start();
  return enabled;
}

bool pacer_is_captured(void *stream) {
  int status = 0;
  return enabled && has_captured && (pacing_driver.is_capturing(stream, &status) || status);
}

void *pacer_context(void *stream) {
  void *context = NULL;
  return pacer_is_enabled() && !pacer_is_captured(stream) && !pacing_driver.get_context(&context) ? context : NULL;
}

void pacer_before_stream_ends(void) {
  if (!enabled) return;
  pthread_mutex_lock(&lock);
  flight_fence();
  pthread_mutex_unlock(&lock);
}

void pacer_before_capture(void) {
  pthread_mutex_lock(&lock);
  flight_before_capture();
  has_captured = true;
  pthread_mutex_unlock(&lock);
  __atomic_add_fetch(&captures, 1, __ATOMIC_SEQ_CST);
}

void pacer_after_capture(void) { __atomic_sub_fetch(&captures, 1, __ATOMIC_SEQ_CST); }

int pacer_captures(void) { return __atomic_load_n(&captures, __ATOMIC_SEQ_CST); }

static void drain(void) {
  for (flight_catch_up(); flight_is_fenced(); flight_catch_up()) nap(50 * US);
}

void pacer_hold(void) {
  pthread_mutex_lock(&lock);
  holds++;
  while (submitting || entered > (entered_here > 0)) nap(50 * US);
  if (enabled && !exiting) drain();
  pthread_mutex_unlock(&lock);
}

void pacer_release(void) {
  pthread_mutex_lock(&lock);
  holds--;
  pthread_mutex_unlock(&lock);
  syscall(SYS_futex, &holds, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

void pacer_enter(void) {
  if (entered_here++) return;
  pthread_mutex_lock(&lock);
  bool waits = holds && enabled;
  if (waits) report_word(REPORT_NEED_NS, 1);
  while (holds) await_release();
  if (waits) report_word(REPORT_NEED_NS, 0);
  entered++;
  pthread_mutex_unlock(&lock);
}

void pacer_leave(void) {
  if (--entered_here) return;
  pthread_mutex_lock(&lock);
  entered--;
  pthread_mutex_unlock(&lock);
}

void pacer_before_context_ends(void) {
  if (!enabled || exiting) return;
  pthread_mutex_lock(&lock);
  drain();
  flight_destroy_events();
  pthread_mutex_unlock(&lock);
}

static void *watch(void *unused) {
  for (int64_t kept_ns = 0;;) {
    int64_t sequence = grant_word(GRANT_SEQUENCE), now = now_ns();
    int64_t left_ns = grant_word(GRANT_DEADLINE_NS) - now;
    pthread_mutex_lock(&lock);
    if (flight_is_busy() && !exiting && (left_ns <= 0 || now - flight_last_launch_ns() > MS)) {
      flight_catch_up();
      siblings_tell(now, flight_queued_ns(now));
    }
    bool working = flight_is_busy() && !exiting;
    pthread_mutex_unlock(&lock);
    if (!working && now - kept_ns > PATIENCE_NS) {
      link_keep();
      kept_ns = now;
    }
    await_grant_change(sequence, left_ns > 0 ? least(left_ns, 2 * MS) : working ? 50 * US : PATIENCE_NS);
  }
  return unused;
}

/* Leave nothing in flight, which could hang other MPS clients, and keep the watcher out of a dying driver. */
static void at_exit(void) {
  if (!enabled) return;
  pthread_mutex_lock(&lock);
  drain();
  exiting = true;
  pthread_mutex_unlock(&lock);
}

/* The child of a fork cannot use its parent's CUDA state, nor has it the watcher. */
static void in_child(void) {
  link_forget();
  flight_forget();
  siblings_forget();
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  started = enabled = false;
  all_series = NULL;
  submitting = NULL;
  entered = entered_here > 0;
  holds = captures = behind_series = 0;
}

static bool find_driver(void) {
  struct pacing_driver *driver = &pacing_driver;
  if ((driver->is_loaded = driver_function("cuFuncIsLoaded")) &&
      (driver->function_of = driver_function("cuKernelGetFunction")))
    driver->load_function = driver_function("cuFuncLoad");
  return (driver->create_event = driver_function("cuEventCreate")) &&
         (driver->destroy_event = driver_function("cuEventDestroy_v2")) &&
         (driver->record = driver_function("cuEventRecord")) &&
         (driver->query = driver_function("cuEventQuery")) &&
         (driver->elapsed = driver_function("cuEventElapsedTime")) &&
         (driver->get_context = driver_function("cuCtxGetCurrent")) &&
         (driver->set_context = driver_function("cuCtxSetCurrent")) &&
         (driver->stream_flags = driver_function("cuStreamGetFlags")) &&
         (driver->is_capturing = driver_function("cuStreamIsCapturing")) &&
         (driver->exchange_capture_mode = driver_function("cuThreadExchangeStreamCaptureMode"));
}

/* If any of this fails the sidecar has no gate for the process, and falls back on the freezer. */
void pacer_start(void) {
  if (__atomic_load_n(&started, __ATOMIC_ACQUIRE)) return;
  pthread_mutex_lock(&lock);
  if (!started && find_driver() && link_open()) {
    enabled = start_thread(watch);
    if (!enabled) link_forget();
    on_fork_in_child(in_child);
    atexit(at_exit);
  }
  __atomic_store_n(&started, true, __ATOMIC_RELEASE);
  pthread_mutex_unlock(&lock);
}
