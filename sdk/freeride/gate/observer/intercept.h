/* What interpose.c asks of the observer, with the path that nearly every launch takes. */
#pragma once
#include "observer.h"

/* Only a thread's first launch in each tick, or on another stream, needs to make the GPU busy.
 *
 * There is no fence here. A launch says that it is inside before it reads the tick, and the watcher sleeps
 * between starting a tick and looking. So a launch that read the old tick is by then seen inside, or has
 * its work in the driver's queue. */
INLINE int launch(void *handle, driver_call *real, const uint64_t *x) {
  struct launcher *self = this_launcher;
  if (__builtin_expect(self && self->handle == handle, 1)) {
    __atomic_store_n(&self->inside, self->stream, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (__builtin_expect(self->tick == __atomic_load_n(&tick, __ATOMIC_RELAXED), 1)) {
      int result = invoke(real, x);
      __atomic_store_n(&self->inside, NULL, __ATOMIC_RELEASE);
      return result;
    }
  }
  /* A copy, so that the path above can leave the arguments in their registers. */
  return launch_slowly(handle, real, (uint64_t[]){x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10]});
}

INLINE int intercept_once(const struct call *call, driver_call *real, const uint64_t *x) {
  if (call->kind >= ORDERING) return launch(stream_of(call, x), real, x);
  if (call->kind == INIT || call->kind == MEMORY) return invoke(real, x);
  /* The default streams are about to mean others. */
  if (this_launcher) this_launcher->handle = NULL;
  return call->kind == CONTEXT_SWITCH ? invoke(real, x) : change_lifetime(call, real, x);
}

/* A first launch loads its code, and a new context takes memory. Either does nothing if it fails. */
INLINE int intercept(const struct call *call, driver_call *real, const uint64_t *x) {
  if (call->kind == MEMORY && call->what != MAY_ALLOCATE) return about_memory(call, real, x);
  int result = intercept_once(call, real, x);
  bool may_allocate = call->kind >= KERNEL || call->kind == MEMORY || call->kind == CONTEXT_SWITCH || call->kind == PRIMARY_RETAIN;
  if (__builtin_expect(!may_allocate || result != NO_MEMORY, 1)) return result;
  return retry_with_room(call, real, (uint64_t[]){x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10]});
}

/* A copy or a wait that goes unseen is still found by querying its stream. */
INLINE void on_missed_call(const struct call *call) {
  if (call->kind != ORDERING && call->kind != TRANSFER && call->kind != INIT && call->kind != MEMORY) give_up();
}
