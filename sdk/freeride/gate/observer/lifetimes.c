/* Keeps the watcher out of the driver while a capture is under way or a context is ending. */
#include "observer.h"

enum { MAX_CAPTURES = 256 };

static void *captures[MAX_CAPTURES]; /* the streams that they began on */
static int retained[MAX_GPUS];       /* by device: how often its primary context is */

static void *capture_name(void *stream) { return stream == PER_THREAD_STREAM ? (void *)&this_launcher : stream; }

static bool replace_capture(void *old, void *new) {
  for (int i = 0; i < MAX_CAPTURES; i++)
    if (SWAP_IF(captures[i], old, new)) return true;
  return false;
}

/* A query invalidates a capture of that stream in any mode, and one of the legacy stream does so to any blocking
 * stream's. Streams join a capture unannounced, so the watcher waits for the last capture to end. */
static int begin_capture(void *stream, driver_call *real, const uint64_t *x) {
  pause_watcher();
  int result = invoke(real, x);
  if (result) {
    resume_watcher();
  } else {
    replace_capture(NULL, capture_name(stream)); /* without room, the pause is for good */
  }
  return result;
}

/* Some errors end the capture, and others leave it going. */
static int end_capture(void *stream, driver_call *real, const uint64_t *x) {
  int result = invoke(real, x), capturing = 0;
  bool ended = !result || (!driver.is_capturing(stream, &capturing) && !capturing);
  if (ended && replace_capture(capture_name(stream), NULL)) resume_watcher();
  return result;
}

static int end_context(void *context, int device, driver_call *real, const uint64_t *x) {
  pause_watcher();
  int result = invoke(real, x);
  forget_streams(context, device);
  resume_watcher();
  return result;
}

/* Whether others still hold the primary context, so that this release cannot end it. */
static bool release(unsigned device) {
  for (int count; device < MAX_GPUS && (count = LOAD(retained[device]));)
    if (SWAP_IF(retained[device], count, count - 1)) return count > 1;
  return false;
}

int change_lifetime(const struct call *call, driver_call *real, const uint64_t *x) {
  if (!prepare()) return invoke(real, x);
  switch (call->kind) {
    case CAPTURE:
      return begin_capture(stream_of(call, x), real, x);
    case CAPTURE_END:
      return end_capture(stream_of(call, x), real, x);
    case STREAM_END:
      before_stream_ends((void *)x[0]);
      return invoke(real, x);
    case PRIMARY_RETAIN: {
      int result = invoke(real, x);
      if (!result && (unsigned)x[1] < MAX_GPUS) __atomic_add_fetch(&retained[(unsigned)x[1]], 1, __ATOMIC_SEQ_CST);
      return result;
    }
    case PRIMARY_RELEASE:
      return release(x[0]) ? invoke(real, x) : end_context(NULL, x[0], real, x);
    case PRIMARY_RESET:
      if ((unsigned)x[0] < MAX_GPUS) STORE(retained[(unsigned)x[0]], 0);
      return end_context(NULL, x[0], real, x);
    default:
      return end_context(call->kind == CONTEXT_END ? (void *)x[0] : NULL, NONE, real, x);
  }
}
