/* Holds work until there is a grant, and bounds the time in flight.
 *
 * Submitted work is tracked by fences: events, each standing for the predicted time of the work since the
 * previous one. Work after the last fence is the tail. A watcher thread fences the tail of a program that
 * has stopped launching, so that the sidecar learns when the GPU has drained. */
#include "gate.h"

#include <stdlib.h>

enum { FENCES = 512, SPARE_EVENTS = 2 * FENCES };
/* An event after every short kernel would cost a few percent of the GPU. */
static const int64_t FENCE_EVERY_NS = 200 * US;
static const int64_t PATIENCE_NS = 100 * MS;

static struct {
  int (*create_event)(void **, unsigned), (*destroy_event)(void *), (*record)(void *, void *);
  int (*query)(void *), (*elapsed)(float *, void *, void *);
  int (*get_context)(void **), (*set_context)(void *);
  int (*is_capturing)(void *, int *), (*exchange_capture_mode)(int *);
} driver;

static struct fence {
  void *event, *context;
  int64_t cost_ns;
  struct work timed; /* the work that it ends, if that has a start event */
  bool host_was_slow;
} fences[FENCES];
static uint64_t oldest, next;

static struct {
  void *stream, *context;
  int64_t cost_ns;
} tail;

static struct spares {
  struct {
    void *event, *context;
  } events[SPARE_EVENTS];
  int count;
} spares[2]; /* untimed, timed */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started, enabled, exiting, has_captured;
static int submitting;
static int64_t in_flight_ns, busy_since_ns, worked_ns, submitted_ns, resumed_under = -1;
/* One kernel with one grid often serves many problem sizes; what was launched before tells them apart. */
static THREAD_LOCAL uint64_t recent_shapes[2];

static void nap(int64_t ns) {
  pthread_mutex_unlock(&lock);
  sleep_ns(ns);
  pthread_mutex_lock(&lock);
}

/* The caller has made `context` current. */
static void *take_event(void *context, bool timed) {
  struct spares *pool = &spares[timed];
  void *event = NULL;
  while (pool->count) {
    event = pool->events[--pool->count].event;
    if (pool->events[pool->count].context == context) return event;
    driver.destroy_event(event);
  }
  return driver.create_event(&event, timed ? 0 : UNTIMED_EVENT) ? NULL : event;
}

static void return_event(void *event, void *context, bool timed) {
  struct spares *pool = &spares[timed];
  if (!event) return;
  if (pool->count == SPARE_EVENTS) {
    driver.destroy_event(event);
    return;
  }
  pool->events[pool->count].event = event;
  pool->events[pool->count++].context = context;
}

/* Forget the fences that the GPU has passed. Any error means that the work will not run either. */
static void retire(void) {
  int mode = RELAXED_CAPTURE; /* or a query would break a capture that is under way on another stream */
  bool relax = has_captured;
  if (relax) driver.exchange_capture_mode(&mode);
  for (; oldest < next; oldest++) {
    struct fence *fence = &fences[oldest % FENCES];
    if (fence->event && driver.query(fence->event) == NOT_READY) break;
    void *start = fence->timed.start_event;
    float ms;
    if (start && fence->event && !driver.elapsed(&ms, start, fence->event))
      durations_learn(&fence->timed, most((int64_t)(ms * MS), US), fence->host_was_slow);
    return_event(start, fence->context, true);
    return_event(fence->event, fence->context, start != NULL);
    in_flight_ns -= fence->cost_ns;
  }
  if (relax) driver.exchange_capture_mode(&mode);
}

static void fence_tail(const struct work *timed, bool host_was_slow) {
  if (!tail.cost_ns) return;
  void *current = NULL;
  driver.get_context(&current);
  if (current != tail.context) driver.set_context(tail.context);
  struct fence *fence = &fences[next++ % FENCES];
  *fence = (struct fence){take_event(tail.context, timed != NULL), tail.context, tail.cost_ns,
                          timed ? *timed : (struct work){0}, host_was_slow};
  if (fence->event) driver.record(fence->event, tail.stream);
  if (current != tail.context) driver.set_context(current);
  tail.cost_ns = 0;
}

static void set_busy(bool busy) {
  if (busy == (busy_since_ns != 0)) return;
  if (!busy) report_word(REPORT_WORKED_NS, worked_ns += now_ns() - busy_since_ns);
  busy_since_ns = busy ? now_ns() : 0;
  report_word(REPORT_BUSY, busy);
}

static void catch_up(void) {
  fence_tail(NULL, false);
  retire();
  if (!in_flight_ns && !submitting) set_busy(false);
}

static bool fits(int64_t need_ns) {
  if (next - oldest + 2 * (submitting + 2) > FENCES) return false;
  if (in_flight_ns > grant_word(GRANT_IN_FLIGHT_NS)) return false;
  /* What is in flight counts one and a half times, so the queue shortens as the deadline nears, and with
   * it the error of the predictions. */
  return now_ns() + in_flight_ns * 3 / 2 + need_ns <= grant_word(GRANT_DEADLINE_NS);
}

static bool is_captured(void *stream) {
  int status = 0;
  return has_captured && (driver.is_capturing(stream, &status) || status);
}

void pacer_admit(struct work *work) {
  pacer_start();
  work->paced = enabled && !is_captured(work->stream) && !driver.get_context(&work->context) && work->context;
  if (!work->paced) return;
  work->key = mix(mix(work->shape, recent_shapes[0]), recent_shapes[1]) | 1;
  recent_shapes[1] = recent_shapes[0];
  recent_shapes[0] = work->shape;

  pthread_mutex_lock(&lock);
  struct estimate estimate = durations_estimate(work);
  int64_t sequence;
  for (bool waited = false;; waited = true) {
    sequence = grant_word(GRANT_SEQUENCE);
    /* One bad sample must not shut work out for good: give it another try in a long bubble. */
    int64_t need_ns = estimate.confirmed ? estimate.ns : least(estimate.ns, grant_word(GRANT_LONGEST_NS) * 3 / 4);
    if (!fits(need_ns) && in_flight_ns) {
      retire();
      if (!fits(need_ns)) catch_up();
    }
    if (fits(need_ns)) {
      /* Busy first, then the deadline again: the sidecar does the reverse, so one of us sees the other. */
      set_busy(true);
      if (fits(need_ns)) {
        if (waited) report_word(REPORT_NEED_NS, 0);
        break;
      }
    }
    if (in_flight_ns || submitting) {
      nap(least(most(in_flight_ns / 8, 10 * US), 300 * US));
    } else {
      set_busy(false);
      report_word(REPORT_NEED_NS, most(need_ns, 1));
      pthread_mutex_unlock(&lock);
      await_grant_change(sequence, PATIENCE_NS);
      pthread_mutex_lock(&lock);
    }
    if (!estimate.confirmed) estimate = durations_estimate(work);
  }

  work->began_ns = now_ns();
  if (sequence != resumed_under) report_word(REPORT_RESUMED_NS, work->began_ns);
  resumed_under = sequence;
  work->cost_ns = most(estimate.ns, US);
  in_flight_ns += work->cost_ns;
  submitting++;
  work->start_event = estimate.wants_timing ? take_event(work->context, true) : NULL;
  if (work->start_event) driver.record(work->start_event, work->stream);
  pthread_mutex_unlock(&lock);
}

void pacer_submitted(struct work *work, bool succeeded) {
  if (!work->paced) return;
  pthread_mutex_lock(&lock);
  submitting--;
  submitted_ns = now_ns();
  if (succeeded) {
    if (tail.stream != work->stream || tail.context != work->context) fence_tail(NULL, false);
    tail.stream = work->stream;
    tail.context = work->context;
    tail.cost_ns += work->cost_ns;
    /* No other thread could fence this thread's own stream later. */
    if (work->start_event || tail.cost_ns >= FENCE_EVERY_NS || work->stream == PER_THREAD_STREAM)
      fence_tail(work->start_event ? work : NULL, submitted_ns - work->began_ns > 200 * US);
  } else {
    in_flight_ns -= work->cost_ns;
    return_event(work->start_event, work->context, true);
  }
  pthread_mutex_unlock(&lock);
}

void pacer_before_stream_ends(void) {
  if (!enabled) return;
  pthread_mutex_lock(&lock);
  fence_tail(NULL, false);
  pthread_mutex_unlock(&lock);
}

/* A fence recorded once the capture has begun would become part of the graph. */
void pacer_before_capture(void) {
  pacer_before_stream_ends();
  has_captured = true;
}

static void drain(void) {
  for (catch_up(); oldest < next; catch_up()) nap(50 * US);
}

void pacer_before_context_ends(void) {
  if (!enabled || exiting) return;
  pthread_mutex_lock(&lock);
  drain();
  for (struct spares *pool = spares; pool < spares + 2; pool++)
    while (pool->count) driver.destroy_event(pool->events[--pool->count].event);
  pthread_mutex_unlock(&lock);
}

static void *watch(void *unused) {
  for (int64_t kept_ns = 0;;) {
    int64_t sequence = grant_word(GRANT_SEQUENCE), now = now_ns();
    int64_t left_ns = grant_word(GRANT_DEADLINE_NS) - now;
    pthread_mutex_lock(&lock);
    if (busy_since_ns && !exiting && (left_ns <= 0 || now - submitted_ns > MS)) catch_up();
    bool busy = busy_since_ns && !exiting;
    pthread_mutex_unlock(&lock);
    if (!busy && now - kept_ns > PATIENCE_NS) {
      link_keep();
      kept_ns = now;
    }
    await_grant_change(sequence, left_ns > 0 ? least(left_ns, 2 * MS) : busy ? 50 * US : PATIENCE_NS);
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
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  started = enabled = false;
  oldest = next = 0;
  tail.cost_ns = in_flight_ns = busy_since_ns = worked_ns = 0;
  submitting = spares[0].count = spares[1].count = 0;
}

static bool find_driver(void) {
  return (driver.create_event = driver_function("cuEventCreate")) &&
         (driver.destroy_event = driver_function("cuEventDestroy_v2")) &&
         (driver.record = driver_function("cuEventRecord")) &&
         (driver.query = driver_function("cuEventQuery")) &&
         (driver.elapsed = driver_function("cuEventElapsedTime")) &&
         (driver.get_context = driver_function("cuCtxGetCurrent")) &&
         (driver.set_context = driver_function("cuCtxSetCurrent")) &&
         (driver.is_capturing = driver_function("cuStreamIsCapturing")) &&
         (driver.exchange_capture_mode = driver_function("cuThreadExchangeStreamCaptureMode"));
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
