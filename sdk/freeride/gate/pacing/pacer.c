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
/* Work that would pass the limit in flight goes when this little is left, so that the GPU never waits for it. */
static const int64_t LEAD_NS = 300 * US;
/* A shorter gap between launches is part of the work: no other task could use it. */
static const int64_t GAP_NS = 200 * US;
/* Known work that ends this much too late was kept waiting: another context's time slice is about 2 ms. */
static const int64_t KEPT_WAITING_NS = 1200 * US;
/* An event on an idle stream is passed within this. */
static const int64_t EVENT_LATENCY_NS = 100 * US;
static const int64_t SLOW_HOST_NS = 200 * US, PATIENCE_NS = 100 * MS, HELD_NS = 2 * MS;

static struct {
  int (*create_event)(void **, unsigned), (*destroy_event)(void *), (*record)(void *, void *);
  int (*query)(void *), (*elapsed)(float *, void *, void *);
  int (*get_context)(void **), (*set_context)(void *);
  int (*is_capturing)(void *, int *), (*exchange_capture_mode)(int *);
} driver;

/* Launches that followed each other closely on one stream. */
struct batch {
  void *stream, *context;
  int64_t cost_ns;
  bool guessed; /* some of that cost has yet to be measured */
  int64_t first_ns, last_ns; /* when the first could start, and when the last had been submitted */
};

static struct fence {
  struct batch batch;
  void *event;
  struct work timed; /* the work that it ends, if that has a start event */
  int64_t recorded_ns, pending_ns; /* the second is when its work was last seen unfinished */
} fences[FENCES];
static uint64_t oldest, next;

static struct batch tail;

static struct spares {
  struct {
    void *event, *context;
  } events[SPARE_EVENTS];
  int count;
} spares[2]; /* untimed, timed */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started, enabled, exiting, has_captured, busy;
static int submitting, entered, holds, captures;
static THREAD_LOCAL int entered_here;
static int64_t in_flight_ns, ended_ns, resumed_under = -1;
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

/* Learns from a passed fence's timing, if it has one, and returns how long its batch took. */
static int64_t length_ns(const struct fence *fence) {
  const struct work *timed = &fence->timed;
  float ms;
  if (!timed->start_event || !fence->event || driver.elapsed(&ms, timed->start_event, fence->event))
    return fence->batch.cost_ns;
  int64_t ns = most((int64_t)(ms * MS), US), host_ns = fence->batch.last_ns - timed->began_ns;
  durations_learn(timed, ns, host_ns > SLOW_HOST_NS);
  if (host_ns > SLOW_HOST_NS && !timed->is_transfer) ns = most(ns - host_ns, 0); /* the driver was loading it */
  return fence->batch.cost_ns - timed->cost_ns + ns;
}

/* A batch ends when its length says, within what was seen of its fence. */
static void count_work(const struct fence *fence) {
  const struct batch *batch = &fence->batch;
  int64_t start_ns = most(ended_ns, batch->first_ns), end_ns = start_ns + length_ns(fence);
  end_ns = least(most(end_ns, most(batch->last_ns, fence->pending_ns)), now_ns());
  int64_t due_ns = most(start_ns + batch->cost_ns, batch->last_ns);
  bool kept_waiting = !batch->guessed && end_ns - due_ns > most(KEPT_WAITING_NS, batch->cost_ns / 2);
  int64_t since_ns = batch->first_ns - ended_ns < GAP_NS ? ended_ns : batch->first_ns;
  report_more(REPORT_WORKED_NS, (kept_waiting ? due_ns : end_ns) - since_ns);
  report_word(REPORT_ENDED_NS, ended_ns = end_ns);
}

/* Forget the fences that the GPU has passed. Any error means that the work will not run either. */
static void retire(void) {
  int mode = RELAXED_CAPTURE; /* or a query would break a capture that is under way on another stream */
  bool relax = has_captured;
  if (relax) driver.exchange_capture_mode(&mode);
  for (; oldest < next; oldest++) {
    struct fence *fence = &fences[oldest % FENCES];
    int64_t asked_ns = now_ns();
    if (fence->event && driver.query(fence->event) == NOT_READY) {
      if (asked_ns - fence->recorded_ns > EVENT_LATENCY_NS) fence->pending_ns = asked_ns;
      break;
    }
    count_work(fence);
    void *start = fence->timed.start_event;
    return_event(start, fence->batch.context, true);
    return_event(fence->event, fence->batch.context, start != NULL);
    in_flight_ns -= fence->batch.cost_ns;
  }
  if (relax) driver.exchange_capture_mode(&mode);
}

static void fence_tail(const struct work *timed) {
  if (!tail.cost_ns) return;
  void *current = NULL;
  driver.get_context(&current);
  if (current != tail.context) driver.set_context(tail.context);
  struct fence *fence = &fences[next++ % FENCES];
  *fence = (struct fence){.batch = tail, .event = take_event(tail.context, timed != NULL)};
  if (timed) fence->timed = *timed;
  if (fence->event) driver.record(fence->event, tail.stream);
  fence->recorded_ns = now_ns();
  if (current != tail.context) driver.set_context(current);
  tail.cost_ns = 0;
}

static void set_busy(bool now_busy) {
  if (busy != now_busy) report_word(REPORT_BUSY, busy = now_busy);
}

static void catch_up(void) {
  fence_tail(NULL);
  retire();
  if (!in_flight_ns && !submitting) set_busy(false);
}

/* What is in flight, less the part of its oldest batch that should have run by now. */
static int64_t queued_ns(int64_t now) {
  const struct batch *running = oldest < next ? &fences[oldest % FENCES].batch : &tail;
  return in_flight_ns - least(now - most(ended_ns, running->first_ns), running->cost_ns);
}

static bool fits(int64_t need_ns) {
  if ((holds && !entered_here) || next - oldest + 2 * (submitting + 2) > FENCES) return false;
  int64_t now = now_ns(), ahead_ns = queued_ns(now), limit_ns = grant_word(GRANT_IN_FLIGHT_NS);
  if (ahead_ns > most(limit_ns - need_ns, least(limit_ns, LEAD_NS))) return false;
  /* What is ahead counts one and a half times, so the queue shortens as the deadline nears, and with
   * it the error of the predictions. */
  return now + ahead_ns * 3 / 2 + need_ns <= grant_word(GRANT_DEADLINE_NS);
}

bool pacer_is_captured(void *stream) {
  int status = 0;
  return enabled && has_captured && (driver.is_capturing(stream, &status) || status);
}

void pacer_admit(struct work *work) {
  pacer_start();
  work->paced = enabled && !pacer_is_captured(work->stream) && !driver.get_context(&work->context) && work->context;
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
      if (oldest == next && !fits(need_ns)) catch_up();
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
      nap(least(most(queued_ns(now_ns()) / 8, 10 * US), 300 * US));
    } else {
      set_busy(false);
      report_word(REPORT_NEED_NS, most(need_ns, 1));
      int64_t patience_ns = holds ? HELD_NS : PATIENCE_NS;
      pthread_mutex_unlock(&lock);
      await_grant_change(sequence, patience_ns);
      pthread_mutex_lock(&lock);
    }
    if (!estimate.confirmed) estimate = durations_estimate(work);
  }

  work->began_ns = now_ns();
  if (work->began_ns - tail.last_ns > GAP_NS) fence_tail(NULL);
  if (sequence != resumed_under) report_word(REPORT_RESUMED_NS, work->began_ns);
  resumed_under = sequence;
  work->cost_ns = most(estimate.ns, US);
  work->guessed = !estimate.confirmed;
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
  if (succeeded) {
    if (tail.stream != work->stream || tail.context != work->context) fence_tail(NULL);
    tail.stream = work->stream;
    tail.context = work->context;
    tail.last_ns = now_ns();
    if (!tail.cost_ns) tail.first_ns = work->is_transfer ? work->began_ns : tail.last_ns;
    tail.guessed = (tail.cost_ns && tail.guessed) || work->guessed;
    tail.cost_ns += work->cost_ns;
    /* No other thread could fence this thread's own stream later. */
    if (work->start_event || tail.cost_ns >= FENCE_EVERY_NS || work->stream == PER_THREAD_STREAM)
      fence_tail(work->start_event ? work : NULL);
  } else {
    in_flight_ns -= work->cost_ns;
    return_event(work->start_event, work->context, true);
  }
  pthread_mutex_unlock(&lock);
}

void pacer_before_stream_ends(void) {
  if (!enabled) return;
  pthread_mutex_lock(&lock);
  fence_tail(NULL);
  pthread_mutex_unlock(&lock);
}

/* A fence recorded once the capture has begun would become part of the graph. */
void pacer_before_capture(void) {
  pacer_before_stream_ends();
  has_captured = true;
  __atomic_add_fetch(&captures, 1, __ATOMIC_SEQ_CST);
}

void pacer_after_capture(void) { __atomic_sub_fetch(&captures, 1, __ATOMIC_SEQ_CST); }

int pacer_captures(void) { return __atomic_load_n(&captures, __ATOMIC_SEQ_CST); }

static void drain(void) {
  for (catch_up(); oldest < next; catch_up()) nap(50 * US);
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
}

void pacer_enter(void) {
  if (entered_here++) return;
  pthread_mutex_lock(&lock);
  bool waits = holds && enabled;
  if (waits) report_word(REPORT_NEED_NS, 1);
  while (holds) nap(HELD_NS);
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
  for (struct spares *pool = spares; pool < spares + 2; pool++)
    while (pool->count) driver.destroy_event(pool->events[--pool->count].event);
  pthread_mutex_unlock(&lock);
}

static void *watch(void *unused) {
  for (int64_t kept_ns = 0;;) {
    int64_t sequence = grant_word(GRANT_SEQUENCE), now = now_ns();
    int64_t left_ns = grant_word(GRANT_DEADLINE_NS) - now;
    pthread_mutex_lock(&lock);
    if (busy && !exiting && (left_ns <= 0 || now - tail.last_ns > MS)) catch_up();
    bool working = busy && !exiting;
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
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  started = enabled = busy = false;
  oldest = next = 0;
  tail.cost_ns = in_flight_ns = 0;
  entered = entered_here > 0;
  holds = captures = submitting = spares[0].count = spares[1].count = 0;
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
