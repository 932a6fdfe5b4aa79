/* Stands between a program and the CUDA driver, however the program finds the driver's functions: by
 * linking, by dlsym, or by cuGetProcAddress, as the runtime and NVIDIA's libraries do. Unlike CUPTI this
 * needs no library of a matching version, and leaves the one profiler slot to the program. */
#include "gate.h"

#include <dlfcn.h>
#include <string.h>
#include <time.h>

USE_OLDEST(dlopen);
USE_OLDEST(dlvsym);

#define EXPORT __attribute__((visibility("default")))

/* Each of these calls takes at most eleven integers or pointers, so one signature forwards them all. */
#define PARAMETERS \
  uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h, uint64_t i, \
      uint64_t j, uint64_t k
typedef int driver_call(PARAMETERS);

enum kind { INIT, LOOKUP, STREAM_END, CONTEXT_END, CAPTURE, KERNEL, CONFIGURED_KERNEL, GRAPH, TRANSFER };
enum { NONE = -1, NOT_INITIALIZED = 3, MPS_SERVER_NOT_READY = 807, WANTS_PER_THREAD_STREAM = 2 };
enum { INIT_TRIES = 300, INIT_PAUSE_NS = 100000000 };

enum {
#define CALL(symbol, ...) INDEX_##symbol,
#include "calls.h"
  CALLS
};

static int forward(int index, const uint64_t *arguments);

#define CALL(symbol, ...) \
  EXPORT int symbol(PARAMETERS) { return forward(INDEX_##symbol, (uint64_t[]){a, b, c, d, e, f, g, h, i, j, k}); }
#include "calls.h"

static struct call {
  const char *symbol, *name;
  int since;
  bool per_thread;
  enum kind kind;
  int stream, size;
  driver_call *ours, *real;
} calls[CALLS] = {
#define CALL(symbol, name, since, per_thread, kind, stream, size) \
  {#symbol, #name, since, per_thread, kind, stream, size, symbol, NULL},
#include "calls.h"
};

struct launch_config { /* the start of CUlaunchConfig */
  unsigned dimensions[7];
  void *stream;
};

static void *(*real_dlsym(void))(void *, const char *) {
  static void *(*found)(void *, const char *);
  if (!found) found = dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
  return found;
}

void *driver_function(const char *name) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return driver ? real_dlsym()(driver, name) : NULL;
}

static void *stand_in_for(struct call *call, void *real) {
  if (!call || !real) return real;
  if (real != (void *)call->ours && !call->real) call->real = real;
  return call->ours;
}

static struct call *by_symbol(const char *symbol) {
  for (struct call *call = calls; call < calls + CALLS; call++)
    if (!strcmp(call->symbol, symbol)) return call;
  return NULL;
}

static struct call *by_name(const char *name, int version, bool per_thread) {
  struct call *best = NULL; /* later rows are newer, and the per-thread row follows its twin */
  for (struct call *call = calls; call < calls + CALLS; call++)
    if (!strcmp(call->name, name) && call->since <= version && (per_thread || !call->per_thread)) best = call;
  return best;
}

EXPORT void *dlsym(void *handle, const char *symbol) {
  struct call *call = symbol[0] == 'c' && symbol[1] == 'u' && handle != RTLD_NEXT ? by_symbol(symbol) : NULL;
  /* This must compile to a jump: dlsym finds RTLD_NEXT and RTLD_DEFAULT from its return address. */
  if (!call) return real_dlsym()(handle, symbol);
  return stand_in_for(call, real_dlsym()(handle, symbol));
}

static void describe_kernel(struct work *work, uint64_t function, const unsigned *dimensions) {
  work->family = work->shape = mix(0, function);
  for (int i = 0; i < 7; i++) work->shape = mix(work->shape, dimensions[i]);
  work->size = (uint64_t)dimensions[0] * dimensions[1] * dimensions[2];
}

static struct work describe(const struct call *call, const uint64_t *x) {
  struct work work = {.stream = call->stream == NONE ? NULL : (void *)x[call->stream]};
  if (call->kind == KERNEL) {
    describe_kernel(&work, x[0], (unsigned[]){x[1], x[2], x[3], x[4], x[5], x[6], x[7]});
  } else if (call->kind == CONFIGURED_KERNEL && x[0]) {
    const struct launch_config *config = (const void *)x[0];
    describe_kernel(&work, x[1], config->dimensions);
    work.stream = config->stream;
  } else {
    work.family = mix(0, call->kind == GRAPH ? x[0] : (uint64_t)call);
    work.size = call->size == NONE ? 0 : x[call->size];
    work.shape = mix(work.family, work.size);
  }
  if (!work.stream) work.stream = (void *)(call->per_thread ? 2L : 1L); /* the two default streams, by name */
  return work;
}

static int forward(int index, const uint64_t *x) {
  struct call *call = &calls[index];
  if (!call->real && !(call->real = driver_function(call->symbol))) return NOT_INITIALIZED;
  struct work work = {0};
  if (call->kind >= KERNEL) {
    work = describe(call, x);
    pacer_admit(&work);
  } else if (call->kind == CAPTURE) {
    pacer_before_capture();
  } else if (call->kind == STREAM_END) {
    pacer_before_stream_ends();
  } else if (call->kind == CONTEXT_END) {
    pacer_before_context_ends();
  }

  int result = call->real(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10]);
  /* While MPS recovers from another client's fault it takes no new one, and most programs would give up. */
  for (int tries = 1; call->kind == INIT && result == MPS_SERVER_NOT_READY && tries < INIT_TRIES; tries++) {
    nanosleep(&(struct timespec){.tv_nsec = INIT_PAUSE_NS}, NULL);
    result = ((int (*)(unsigned))(void *)call->real)(x[0]);
  }

  if (call->kind >= KERNEL) {
    pacer_submitted(&work, result == 0);
  } else if (call->kind == INIT && result == 0) {
    pacer_start();
  } else if (call->kind == LOOKUP && result == 0) {
    void **found = (void **)x[1];
    *found = stand_in_for(by_name((const char *)x[0], (int)x[2], x[3] & WANTS_PER_THREAD_STREAM), *found);
  }
  return result;
}
