/* Describes each of the driver's calls to the pacer. */
#include "intercept.h"

#include <string.h>

#include "graphs.h"
#include "pacer.h"

enum { MPS_SERVER_NOT_READY = 807, INIT_TRIES = 300 };
static const uint64_t COPY_PIECE_BYTES = 16 << 20, SLOW_COPY_PIECE_BYTES = 4 << 20;
/* A piece takes longer where the host's pages are not pinned, and far longer where they are new. The end of every
 * bubble would be lost to it. */
static const int64_t SLOW_COPY_NS = 3 * MS;
/* One that takes less than this stays within the GPU, where such small pieces would slow it. */
static const int64_t WITHIN_GPU_NS = 60 * US;

/* One kernel with one grid often serves many problem sizes; what was launched before tells them apart. */
static THREAD_LOCAL uint64_t recent_shapes[2];

static void describe(struct work *work, const struct call *call, const uint64_t *x) {
  unsigned given[] = {x[1], x[2], x[3], x[4], x[5], x[6], x[7]};
  const unsigned *dimensions = call->kind == KERNEL ? given : NULL;
  if (call->kind == CONFIGURED_KERNEL && x[0]) dimensions = ((const struct launch_config *)x[0])->dimensions;
  work->is_transfer = call->kind == TRANSFER;
  work->family = mix(0, work->is_transfer ? (uint64_t)call : x[call->kind == CONFIGURED_KERNEL]);
  work->size = call->size == NONE ? 0 : x[call->size];
  uint64_t shape = mix(work->family, work->size);
  if (dimensions) {
    for (int i = 0; i < 7; i++) shape = mix(shape, dimensions[i]);
    work->size = (uint64_t)dimensions[0] * dimensions[1] * dimensions[2];
    work->is_one_thread = work->size == 1 && dimensions[3] * dimensions[4] * dimensions[5] == 1;
  }
  work->key = mix(mix(shape, recent_shapes[0]), recent_shapes[1]) | 1;
  recent_shapes[1] = recent_shapes[0];
  recent_shapes[0] = shape;
}

/* For a call that takes no time of the GPU's, but may look at its memory. */
static int outside_holds(driver_call *real, const uint64_t *x) {
  pacer_enter();
  int result = invoke(real, x);
  pacer_leave();
  return result;
}

static uint64_t key_of_piece(const struct work *copy, uint64_t bytes) { return mix(copy->key, bytes) | 1; }

/* Small pieces that turn out to be quick show that the larger one was only disturbed. */
static bool is_still_slow(const struct work *copy, uint64_t bytes) {
  int64_t small_ns = pacer_measured_ns(key_of_piece(copy, SLOW_COPY_PIECE_BYTES));
  return !small_ns || small_ns * (int64_t)bytes > SLOW_COPY_NS / 2 * (int64_t)SLOW_COPY_PIECE_BYTES;
}

static uint64_t piece_bytes(const struct work *copy, uint64_t left_bytes) {
  if (left_bytes <= SLOW_COPY_PIECE_BYTES) return left_bytes;
  uint64_t bytes = copy->size < COPY_PIECE_BYTES ? copy->size : COPY_PIECE_BYTES;
  int64_t ns = pacer_measured_ns(key_of_piece(copy, bytes));
  if (ns && ns < WITHIN_GPU_NS) bytes = 32 * COPY_PIECE_BYTES;
  if (ns > SLOW_COPY_NS && is_still_slow(copy, bytes)) bytes = SLOW_COPY_PIECE_BYTES;
  return left_bytes < bytes ? left_bytes : bytes;
}

static int copy_in_pieces(const struct work *whole, bool from_host, driver_call *real, const uint64_t *x) {
  int result = 0;
  struct work work = *whole;
  for (uint64_t done = 0; !result && done < whole->size; done += work.size) {
    work.size = piece_bytes(whole, whole->size - done);
    work.key = key_of_piece(whole, work.size);
    if (from_host) load_source(x[1] + done, work.size);
    result = pacer_submit(&work, real, (uint64_t[11]){x[0] + done, x[1] + done, work.size, x[3]});
  }
  return result;
}

static int pace(const struct call *call, driver_call *real, const uint64_t *x) {
  struct work work = {.stream = stream_of(call, x)};
  if (!(work.context = pacer_context(work.stream))) return outside_holds(real, x);
  describe(&work, call, x);
  if (call->kind == KERNEL || call->kind == CONFIGURED_KERNEL) load_kernel((void *)x[call->kind == CONFIGURED_KERNEL]);
  if (call->what && work.size) return copy_in_pieces(&work, call->what == FROM_HOST, real, x);
  struct graph *graph = call->kind == GRAPH ? graph_take((void *)x[0]) : NULL;
  if (!graph) return pacer_submit(&work, real, x);
  int result = replay(graph, &work, real, x);
  pthread_mutex_unlock(&graph->lock);
  return result;
}

static int initialize(driver_call *real, const uint64_t *x) {
  memory_before_init();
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

static int begin_capture(driver_call *real, const uint64_t *x) {
  pacer_enter();
  pacer_before_capture();
  int result = invoke(real, x);
  if (result) pacer_after_capture();
  pacer_leave();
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
  if (call->kind >= ORDERING && pacer_is_submitting()) return invoke(real, x);
  if (call->kind > ORDERING) return pace(call, real, x);
  if (call->kind == ORDERING) return outside_holds(real, x);
  if (call->kind == EVENT) return stretch_intercept(call, real, x);
  if (call->kind == GRAPH_CHANGE) return graphs_intercept(call, real, x);
  if (call->kind == MEMORY) return memory_intercept(call, real, x);
  if (call->kind == INIT) return initialize(real, x);
  if (call->kind == CAPTURE) return begin_capture(real, x);
  if (call->kind == CAPTURE_END) return end_capture(stream_of(call, x), real, x);
  if (call->kind == STREAM_END) pacer_before_stream_ends();
  if (call->kind >= PRIMARY_RELEASE && call->kind <= GREEN_CONTEXT_END) {
    pacer_before_context_ends();
    return memory_end_context(call, real, x);
  }
  return invoke(real, x);
}

/* Work that goes unseen is left to the freezer. But after an unseen update, a graph's pieces would be out of date. */
void on_missed_call(const struct call *call) {
  if (call->kind == GRAPH_CHANGE) graphs_give_up(UNFOLLOWED_UPDATE);
}

void on_unknown_call(const char *name) {
  if (!strncmp(name, "cuGraphExec", strlen("cuGraphExec")) && !strstr(name, "Get")) graphs_give_up(UNFOLLOWED_UPDATE);
}

/* The gate is loaded first, where AddressSanitizer would otherwise insist on being. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
