/* Describes each of the driver's calls to the pacer. */
#include "intercept.h"

#include "gate.h"

enum { MPS_SERVER_NOT_READY = 807, INIT_TRIES = 300 };

/* Another library between this one and the driver may pass a launch through here again. */
static THREAD_LOCAL bool admitted;

static void describe_kernel(struct work *work, uint64_t function, const unsigned *dimensions) {
  work->family = work->shape = mix(0, function);
  for (int i = 0; i < 7; i++) work->shape = mix(work->shape, dimensions[i]);
  work->size = (uint64_t)dimensions[0] * dimensions[1] * dimensions[2];
}

static struct work describe(const struct call *call, const uint64_t *x) {
  struct work work = {.stream = stream_of(call, x), .is_transfer = call->kind == TRANSFER};
  if (call->kind == KERNEL) {
    describe_kernel(&work, x[0], (unsigned[]){x[1], x[2], x[3], x[4], x[5], x[6], x[7]});
  } else if (call->kind == CONFIGURED_KERNEL && x[0]) {
    describe_kernel(&work, x[1], ((const struct launch_config *)x[0])->dimensions);
  } else {
    work.family = mix(0, call->kind == GRAPH ? x[0] : (uint64_t)call);
    work.size = call->size == NONE ? 0 : x[call->size];
    work.shape = mix(work.family, work.size);
  }
  return work;
}

static int pace(const struct call *call, driver_call *real, const uint64_t *x) {
  struct work work = describe(call, x);
  pacer_admit(&work);
  admitted = true;
  int result = invoke(real, x);
  admitted = false;
  pacer_submitted(&work, result == 0);
  return result;
}

static int initialize(driver_call *real, const uint64_t *x) {
  int result = invoke(real, x);
  /* While MPS recovers from another client's fault it takes no new one, and most programs would give up. */
  for (int tries = 1; result == MPS_SERVER_NOT_READY && tries < INIT_TRIES; tries++) {
    sleep_ns(100 * MS);
    result = invoke(real, x);
  }
  if (result) return result;
  pacer_start();
  memory_start();
  return 0;
}

/* It takes no time of the GPU's, but may touch its memory. */
static int order(const struct call *call, driver_call *real, const uint64_t *x) {
  if (pacer_is_captured(stream_of(call, x))) return invoke(real, x);
  pacer_enter();
  int result = invoke(real, x);
  pacer_leave();
  return result;
}

static int begin_capture(driver_call *real, const uint64_t *x) {
  pacer_before_capture();
  int result = invoke(real, x);
  if (result) pacer_after_capture();
  return result;
}

/* Some errors end the capture, and others leave it going. */
static int end_capture(void *stream, driver_call *real, const uint64_t *x) {
  bool was_captured = pacer_is_captured(stream);
  int result = invoke(real, x);
  if (was_captured && !pacer_is_captured(stream)) pacer_after_capture();
  return result;
}

int intercept(const struct call *call, driver_call *real, const uint64_t *x) {
  if (call->kind >= ORDERING && admitted) return invoke(real, x);
  if (call->kind > ORDERING) return pace(call, real, x);
  if (call->kind == ORDERING) return order(call, real, x);
  if (call->kind == MEMORY) return memory_intercept(call, real, x);
  if (call->kind == INIT) return initialize(real, x);
  if (call->kind == CAPTURE) return begin_capture(real, x);
  if (call->kind == CAPTURE_END) return end_capture(stream_of(call, x), real, x);
  if (call->kind == STREAM_END) pacer_before_stream_ends();
  if (call->kind >= PRIMARY_RELEASE && call->kind <= GREEN_CONTEXT_END) {
    pacer_before_context_ends();
    memory_before_context_ends(call, x);
  }
  return invoke(real, x);
}
