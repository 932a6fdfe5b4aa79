/* The streams on which work may be queued. Launches find and add them without a lock; all else here holds the
 * driver lock, so that no stream or context is asked about once it has begun to end. */
#include "observer.h"

static struct stream streams[MAX_STREAMS];
static int streams_used;

#define EACH_STREAM(each) (struct stream *each = streams; each < streams + LOAD(streams_used); each++)

/* `context` matters only for the legacy stream. */
const struct stream *find_stream(void *handle, void *context) {
  for EACH_STREAM(stream)
    if (LOAD(stream->state) == LIVE && stream->handle == handle && (handle != LEGACY_STREAM || stream->context == context))
      return stream;
  return NULL;
}

const struct stream *add_stream(void *handle, void *context) {
  for (int i = 0; i < MAX_STREAMS; i++) {
    struct stream *stream = &streams[i];
    if (!SWAP_IF(stream->state, FREE, CLAIMED)) continue;
    for (int used; (used = LOAD(streams_used)) <= i;) SWAP_IF(streams_used, used, i + 1);
    stream->handle = handle;
    stream->context = context;
    STORE(stream->state, LIVE);
    return stream;
  }
  give_up();
  return NULL;
}

static void forget(struct stream *stream) {
  stream->handle = NULL;
  STORE(stream->gpu, NULL);
  STORE(stream->state, FREE);
}

static bool enter_context(struct stream *stream) {
  return (stream->context || !driver.get_stream_context(stream->handle, &stream->context)) &&
         !driver.push_context(stream->context);
}

static void leave_context(void) { driver.pop_context(&(void *){NULL}); }

static void place(struct stream *stream) {
  if (stream->gpu || !enter_context(stream)) return;
  STORE(stream->gpu, gpu_of_current_context());
  leave_context();
}

/* Finds the GPU of each new stream. */
void place_streams(void) {
  for EACH_STREAM(stream)
    if (LOAD(stream->state) == LIVE) place(stream);
}

/* An error counts as work. The driver keeps it, so the trainer still gets it from its own next call. */
static bool is_empty(struct stream *stream) {
  if (!enter_context(stream)) return false;
  bool empty;
  if (stream->state == LIVE) {
    int capturing = 0; /* begun by a call that is not in calls.h */
    empty = !driver.is_capturing(stream->handle, &capturing) && !capturing && !driver.query_stream(stream->handle);
  } else if ((empty = !driver.query_event(stream->handle))) {
    driver.destroy_event(stream->handle);
    forget(stream);
  }
  leave_context();
  return empty;
}

/* Not so for a GPU whose streams have all been forgotten, until its next launch. */
bool has_drained(const struct gpu *gpu) {
  static struct stream *last_busy = streams; /* asking it first spares the others */
  if (LOAD(last_busy->state) == LIVE && last_busy->gpu == gpu && !is_empty(last_busy)) return false;
  bool known = false;
  for EACH_STREAM(stream) {
    if (LOAD(stream->state) < LIVE || (stream->gpu && stream->gpu != gpu)) continue;
    if (!stream->gpu || !is_empty(last_busy = stream)) return false;
    known = true;
  }
  return known;
}

/* A destroyed stream finishes its work, so an event takes its place. */
static bool leave_event(struct stream *stream) {
  void *event = NULL;
  int capturing = 0;
  place(stream);
  if (!stream->gpu || !enter_context(stream)) return false;
  bool recorded = !driver.is_capturing(stream->handle, &capturing) && !capturing &&
                  !driver.create_event(&event, UNTIMED_EVENT) && !driver.record(event, stream->handle);
  if (recorded) {
    STORE(stream->state, DESTROYED);
    stream->handle = event;
  } else if (event) {
    driver.destroy_event(event);
  }
  leave_context();
  return recorded;
}

void before_stream_ends(void *handle) {
  if (!find_stream(handle, NULL)) return;
  lock_driver();
  int mode = RELAXED_CAPTURE; /* or a query would break a capture that is under way on another stream */
  bool heard = is_heard() && !driver.exchange_capture_mode(&mode);
  for EACH_STREAM(stream) {
    int state = LOAD(stream->state);
    if (state == DESTROYED && heard) is_empty(stream); /* or they would pile up while launches never stop */
    if (state == LIVE && stream->handle == handle && !(heard && leave_event(stream))) forget(stream);
  }
  if (heard) driver.exchange_capture_mode(&mode);
  next_tick(); /* so that no thread goes by what it remembers of this handle */
  unlock_driver();
}

/* Forgets whatever may have belonged to a context that has ended: `context`, or any on `device`, or else any. */
void forget_streams(void *context, int device) {
  lock_driver();
  for EACH_STREAM(stream) {
    if (LOAD(stream->state) < LIVE) continue;
    bool elsewhere = context ? stream->context && stream->context != context
                             : device != NONE && stream->gpu && stream->gpu->device != device;
    if (!elsewhere) forget(stream);
  }
  next_tick();
  unlock_driver();
}
