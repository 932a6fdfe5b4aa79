/* Follows submitted work on the GPU, and reports on it.
 *
 * It is tracked by fences: events, each standing for the predicted time of the work since the previous one. Work
 * after the last fence is the tail. */
#include "pacer.h"

enum { FENCES = 512, SPARE_EVENTS = 2 * FENCES };
/* An event after every short kernel would cost a few percent of the GPU. */
static const int64_t FENCE_EVERY_NS = 200 * US;
/* A shorter gap between launches is part of the work: no other task could use it. */
static const int64_t GAP_NS = 200 * US;
/* Known work that ends this much too late was kept waiting: another context's time slice is about 2 ms. */
static const int64_t KEPT_WAITING_NS = 1200 * US;
/* An event on an idle stream is passed within this. */
static const int64_t EVENT_LATENCY_NS = 100 * US;
static const int64_t SLOW_HOST_NS = 200 * US;
/* A kernel of one thread that has run this long is waiting for something. */
static const int64_t DELAYED_NS = 500 * US;
static const int64_t DAY_NS = 86400000 * MS;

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

static bool has_captured, busy;
static int submitting;
static int64_t in_flight_ns, ended_ns;
static uint64_t after_delay; /* the fence after that of a delay kernel, or 0 */
static uint64_t after_guess; /* the fence after that of the last guessed work */

/* The caller has made `context` current. */
static void *take_event(void *context, bool timed) {
  struct spares *pool = &spares[timed];
  void *event = NULL;
  while (pool->count) {
    event = pool->events[--pool->count].event;
    if (pool->events[pool->count].context == context) return event;
    pacing_driver.destroy_event(event);
  }
  return pacing_driver.create_event(&event, timed ? 0 : UNTIMED_EVENT) ? NULL : event;
}

static void return_event(void *event, void *context, bool timed) {
  struct spares *pool = &spares[timed];
  if (!event) return;
  if (pool->count == SPARE_EVENTS) {
    pacing_driver.destroy_event(event);
    return;
  }
  pool->events[pool->count].event = event;
  pool->events[pool->count++].context = context;
}

/* Learns from a passed fence's timing, if it has one, and returns how long its batch took. */
static int64_t length_ns(const struct fence *fence) {
  const struct work *timed = &fence->timed;
  float ms;
  if (!timed->start_event || !fence->event || pacing_driver.elapsed(&ms, timed->start_event, fence->event))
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
void flight_retire(void) {
  int mode = RELAXED_CAPTURE; /* or a query would break a capture that is under way on another stream */
  bool relax = has_captured;
  if (relax) pacing_driver.exchange_capture_mode(&mode);
  for (; oldest < next; oldest++) {
    struct fence *fence = &fences[oldest % FENCES];
    int64_t asked_ns = now_ns();
    if (fence->event && pacing_driver.query(fence->event) == NOT_READY) {
      if (asked_ns - fence->recorded_ns > EVENT_LATENCY_NS) fence->pending_ns = asked_ns;
      break;
    }
    count_work(fence);
    void *start = fence->timed.start_event;
    return_event(start, fence->batch.context, true);
    return_event(fence->event, fence->batch.context, start != NULL);
    in_flight_ns -= fence->batch.cost_ns;
  }
  if (relax) pacing_driver.exchange_capture_mode(&mode);
}

static void fence_tail(const struct work *timed) {
  if (!tail.cost_ns) return;
  void *current = NULL;
  pacing_driver.get_context(&current);
  if (current != tail.context) pacing_driver.set_context(tail.context);
  struct fence *fence = &fences[next++ % FENCES];
  *fence = (struct fence){.batch = tail, .event = take_event(tail.context, timed != NULL)};
  if (timed) fence->timed = *timed;
  if (fence->event) pacing_driver.record(fence->event, tail.stream);
  fence->recorded_ns = now_ns();
  if (current != tail.context) pacing_driver.set_context(current);
  tail.cost_ns = 0;
}

void flight_set_busy(bool now_busy) {
  if (busy != now_busy) report_word(REPORT_BUSY, busy = now_busy);
}

void flight_catch_up(void) {
  fence_tail(NULL);
  flight_retire();
  if (!in_flight_ns && !submitting) flight_set_busy(false);
}

/* What is in flight, less the part of its oldest batch that should have run by now. */
int64_t flight_queued_ns(int64_t now) {
  if (!in_flight_ns) return 0;
  const struct batch *running = oldest < next ? &fences[oldest % FENCES].batch : &tail;
  return in_flight_ns - least(now - most(ended_ns, running->first_ns), running->cost_ns);
}

void flight_begin(struct work *work, bool timed) {
  if (work->began_ns - tail.last_ns > GAP_NS) fence_tail(NULL);
  in_flight_ns += work->cost_ns;
  bool is_known = !work->guessed && oldest >= after_guess;
  report_word(REPORT_QUEUED_NS, is_known ? flight_queued_ns(work->began_ns) : DAY_NS);
  submitting++;
  work->start_event = timed ? take_event(work->context, true) : NULL;
  if (work->start_event) pacing_driver.record(work->start_event, work->stream);
}

void flight_end(const struct work *work, bool succeeded) {
  submitting--;
  if (!succeeded) {
    in_flight_ns -= work->cost_ns;
    return_event(work->start_event, work->context, true);
    return;
  }
  if (tail.stream != work->stream || tail.context != work->context) fence_tail(NULL);
  tail.stream = work->stream;
  tail.context = work->context;
  tail.last_ns = now_ns();
  if (!tail.cost_ns) tail.first_ns = work->is_transfer ? work->began_ns : tail.last_ns;
  tail.guessed = (tail.cost_ns && tail.guessed) || work->guessed;
  tail.cost_ns += work->cost_ns;
  if (work->guessed) after_guess = next + 1;
  /* No other thread could fence this thread's own stream later. */
  if (work->start_event || tail.cost_ns >= FENCE_EVERY_NS || work->stream == PER_THREAD_STREAM)
    fence_tail(work->start_event ? work : NULL);
}

void flight_fence(void) { fence_tail(NULL); }

void flight_mark_delay(void) {
  fence_tail(NULL);
  after_delay = next;
}

bool flight_is_delayed(void) {
  const struct fence *fence = &fences[oldest % FENCES];
  return oldest + 1 == after_delay && fence->pending_ns - most(fence->recorded_ns, ended_ns) > DELAYED_NS;
}

/* A fence recorded once the capture has begun would become part of the graph. */
void flight_before_capture(void) {
  fence_tail(NULL);
  has_captured = true;
}

int64_t flight_last_launch_ns(void) { return tail.last_ns; }
bool flight_is_busy(void) { return busy; }
bool flight_is_empty(void) { return !in_flight_ns; }
bool flight_is_fenced(void) { return oldest < next; }
bool flight_is_full(void) { return next - oldest + 2 * (submitting + 2) > FENCES; }

void flight_destroy_events(void) {
  for (struct spares *pool = spares; pool < spares + 2; pool++)
    while (pool->count) pacing_driver.destroy_event(pool->events[--pool->count].event);
}

void flight_forget(void) {
  busy = false;
  oldest = next = after_delay = after_guess = 0;
  tail.cost_ns = in_flight_ns = 0;
  submitting = spares[0].count = spares[1].count = 0;
}
