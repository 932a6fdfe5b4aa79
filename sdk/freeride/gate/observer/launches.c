/* The threads that launch, and what a launch does when it must make its GPU busy. */
#include "observer.h"

#include <errno.h>

USE_OLDEST(pthread_key_create);
USE_OLDEST(pthread_once);
USE_OLDEST(pthread_setspecific);

THREAD_LOCAL struct launcher *this_launcher;
uint64_t tick __attribute__((aligned(64)));

static struct launcher launchers[MAX_LAUNCHERS];
static int launchers_used;
static pthread_key_t thread_end;
static const struct stream unknown_stream;

void next_tick(void) { __atomic_add_fetch(&tick, 1, __ATOMIC_SEQ_CST); }

bool is_launching_on(const struct gpu *gpu) {
  for (int i = 0; i < LOAD(launchers_used); i++) {
    const struct stream *stream = LOAD(launchers[i].inside);
    const struct gpu *its_gpu = stream ? LOAD(stream->gpu) : NULL;
    if (stream && (!its_gpu || its_gpu == gpu)) return true;
  }
  return false;
}

static void leave(void *launcher) {
  struct launcher *self = launcher;
  this_launcher = NULL;
  self->handle = NULL;
  STORE(self->inside, NULL);
  STORE(self->taken, false);
}

static bool has_key;
static void make_key(void) { has_key = !pthread_key_create(&thread_end, leave); }

static struct launcher *join(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_key);
  for (int i = 0; has_key && i < MAX_LAUNCHERS; i++) {
    if (!SWAP_IF(launchers[i].taken, false, true)) continue;
    for (int used; (used = LOAD(launchers_used)) <= i;) SWAP_IF(launchers_used, used, i + 1);
    pthread_setspecific(thread_end, &launchers[i]);
    return this_launcher = &launchers[i];
  }
  give_up();
  return NULL;
}

int launch_slowly(void *handle, driver_call *real, const uint64_t *x) {
  int saved_errno = errno;
  struct launcher *self = !prepare() ? NULL : this_launcher ? this_launcher : join();
  if (!self) {
    errno = saved_errno;
    return invoke(real, x);
  }
  void *queried = handle == PER_THREAD_STREAM ? LEGACY_STREAM : handle, *context = NULL;
  if (queried == LEGACY_STREAM) driver.get_context(&context);
  uint64_t began = LOAD(tick);
  const struct stream *stream = find_stream(queried, context);
  STORE(self->inside, stream ? stream : &unknown_stream);
  make_busy(stream ? LOAD(stream->gpu) : NULL);

  errno = saved_errno;
  int result = invoke(real, x);
  /* Only a stream that the driver has accepted is safe to ask it about. */
  if (!stream && !result && (context || queried != LEGACY_STREAM)) {
    saved_errno = errno;
    stream = add_stream(queried, context);
    start_watcher();
    errno = saved_errno;
  }
  self->handle = stream ? handle : NULL;
  self->stream = stream;
  self->tick = began;
  __atomic_store_n(&self->inside, NULL, __ATOMIC_RELEASE);
  return result;
}
