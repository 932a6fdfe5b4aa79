/* Stands for libcuda.so.1: two GPUs whose streams run their work as arithmetic on the clock.
 * A kernel takes as many microseconds as its grid is wide, a copy one for each
 * kilobyte. Each piece is logged as "kind submitted start end".
 *
 * Any small number is a non-blocking stream, of the context in which it is first used. A thread begins in GPU 0's
 * primary context. Where the real driver's behaviour is undefined, this one aborts. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
enum { UNSUPPORTED = 900, INVALIDATED = 901, IMPLICIT = 906, WRONG_THREAD = 908 };
enum { GLOBAL, THREAD_LOCAL, RELAXED };
enum { LEGACY = 1, PER_THREAD, STREAMS = 4096, REFUSED_STREAM = STREAMS - 1, GPUS = 2 };
/* Kernels that do more than take time. */
enum { SLOW_TO_LOAD = 2, FAULTY = 3, DELAY = 4 };

static struct context {
  int retained;
  bool ended;
  int64_t fault_at;
} contexts[GPUS];

static struct stream {
  struct context *context;
  int64_t free_at;
  bool blocking, destroyed, capturing, invalidated;
  int mode;
  pthread_t capturer;
} streams[STREAMS + 256];
static int stream_count = STREAMS + GPUS; /* the legacy streams follow the numbered ones, and the threads' them */

struct event {
  int64_t at;
  struct context *context;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int log_fd, captures, inside_queries;
static bool torn_down;
static __thread struct context *stack[8] = {contexts};
static __thread int depth, capture_mode;
static __thread struct stream *own_streams[GPUS];
int stand_in_queries, stand_in_events, stand_in_timings;
int stand_in_query_us; /* slows queries, and the calls that they must not overlap */

static int64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void require(bool condition, const char *fault) {
  if (!condition) fprintf(stderr, "stand-in driver: %s\n", fault), abort();
}

static struct context *alive(struct context *context) {
  require(!torn_down, "a call after the driver's teardown");
  require(!context || !context->ended, "a context that has ended");
  return context;
}

static struct stream *stream_of(void *handle) {
  struct context *context = stack[depth];
  struct stream *stream = &streams[(intptr_t)handle];
  if ((intptr_t)handle <= PER_THREAD) {
    require(alive(context), "a default stream without a context");
    struct stream **own = &own_streams[context - contexts];
    if ((intptr_t)handle == PER_THREAD && !*own) *own = &streams[__sync_fetch_and_add(&stream_count, 1)];
    stream = (intptr_t)handle == PER_THREAD ? *own : &streams[STREAMS + (context - contexts)];
    stream->blocking = true;
  }
  require(!stream->destroyed && stream != &streams[REFUSED_STREAM], "a stream that does not exist");
  if (!stream->context) stream->context = context;
  alive(stream->context);
  return stream;
}

static bool is_legacy(const struct stream *stream) { return stream >= streams + STREAMS && stream < streams + STREAMS + GPUS; }

/* The legacy stream and the blocking streams of its context wait for each other. */
static bool waits_for(const struct stream *stream, const struct stream *other) {
  return stream == other ||
         (stream->context == other->context && stream->blocking && other->blocking && (is_legacy(stream) || is_legacy(other)));
}

static int64_t free_at(const struct stream *stream) {
  int64_t at = stream->free_at;
  for (const struct stream *other = streams + STREAMS; other < streams + stream_count; other++)
    if (waits_for(stream, other) && other->free_at > at) at = other->free_at;
  return at;
}

/* Invalidates the captures that a query conflicts with. `stream` is NULL for the query of an event. */
static int disturb_captures(const struct stream *stream) {
  int result = 0;
  for (struct stream *other = streams; captures && other < streams + stream_count; other++) {
    bool own = pthread_equal(other->capturer, pthread_self());
    bool prohibited = own ? capture_mode != RELAXED && other->mode != RELAXED : capture_mode == GLOBAL && other->mode == GLOBAL;
    if (other->capturing && (prohibited || other == stream || (stream && is_legacy(stream) && waits_for(stream, other))))
      other->invalidated = true, result = UNSUPPORTED;
  }
  return result;
}

static int fault_of(const struct context *context) {
  return context->fault_at && context->fault_at <= now() ? ILLEGAL_ADDRESS : 0;
}

static int run(const char *kind, int64_t us, void *handle) {
  if ((intptr_t)handle == REFUSED_STREAM) return INVALID_HANDLE;
  struct stream *stream = stream_of(handle);
  if (stream->capturing || fault_of(stream->context)) return fault_of(stream->context);
  pthread_mutex_lock(&lock);
  int64_t submitted = now(), start = free_at(stream) > submitted ? free_at(stream) : submitted;
  stream->free_at = start + us * 1000;
  dprintf(log_fd, "%s %ld %ld %ld\n", kind, submitted, start, stream->free_at);
  pthread_mutex_unlock(&lock);
  return 0;
}

/* Kernels from LAZY on are a library's, and take 100 ms to load, at the latest when they are first launched. */
enum { LAZY = 1000, LAZY_KERNELS = 100 };
int cuFuncIsLoaded(int *state, intptr_t function) { return function >= LAZY ? INVALID_HANDLE : (*state = 1, 0); }
int cuFuncLoad(intptr_t function) { return function >= LAZY ? INVALID_HANDLE : 0; }
int cuKernelGetFunction(intptr_t *function, intptr_t kernel) {
  static bool loaded[LAZY_KERNELS];
  if (kernel < LAZY || kernel >= LAZY + LAZY_KERNELS) return INVALID_HANDLE;
  if (!loaded[kernel - LAZY]) usleep(100000);
  return loaded[kernel - LAZY] = true, *function = 1, 0;
}

static int launch(const char *kind, intptr_t kernel, int64_t us, void *stream) {
  if (kernel == SLOW_TO_LOAD) usleep(100000);
  cuKernelGetFunction(&(intptr_t){0}, kernel);
  if (kernel == DELAY) kind = "delay", us = 100000; /* as one that the host never lets go */
  int result = kernel ? run(kind, us, stream) : INVALID_VALUE;
  if (kernel == FAULTY) stream_of(stream)->context->fault_at = stream_of(stream)->free_at;
  return result;
}

static void tear_down(void) {
  torn_down = true;
  require(!inside_queries, "teardown while a thread is in the driver");
  usleep(5000);
}

static void in_child(void) { inside_queries = 0; }

static void stand_in_init(void), finish_copies(int64_t until);

int cuInit(unsigned flags) {
  stand_in_init();
  static int refused;
  if (getenv("MPS_NOT_READY_TIMES") && refused++ < atoi(getenv("MPS_NOT_READY_TIMES"))) return 807;
  log_fd = open(getenv("GPU_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0644);
  pthread_atfork(NULL, NULL, in_child);
  return atexit(tear_down);
}

#define LAUNCH(name, kind, default_stream)                                                                     \
  int name(intptr_t f, unsigned x, unsigned y, unsigned z, unsigned a, unsigned b, unsigned c, unsigned bytes, \
           void *stream, void **parameters, void **extra) {                                                    \
    return extra != (void **)11 ? INVALID_VALUE : launch(kind, f, x, stream ? stream : (void *)default_stream); \
  }
LAUNCH(cuLaunchKernel, "kernel", LEGACY)
LAUNCH(cuLaunchKernel_ptsz, "per-thread", PER_THREAD)

int cuLaunchKernelEx(const unsigned *config, intptr_t f, void **p, void **e) {
  return launch("ex", f, config[0], *(void **)&config[8]);
}
static bool stand_in_copy(void *to, const void *from, size_t n);
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t n, void *stream) {
  return to && stand_in_copy(to, from, n) ? 0 : run("copy", n / 1000, stream);
}
int cuMemcpyBatchAsync_v2(void *to, void *from, size_t *sizes, size_t count, void *a, void *b, size_t c, void *stream) {
  return run("copy", sizes[0] / 1000, stream);
}
/* The value comes after that many microseconds. */
int cuStreamWaitValue32_v2(void *stream, void *address, unsigned value, unsigned flags) { return run("wait", value, stream); }

int cuStreamSynchronize(void *handle) {
  finish_copies(INT64_MAX);
  struct stream *stream = stream_of(handle);
  while (now() < free_at(stream)) usleep(50);
  return fault_of(stream->context);
}
int cuMemcpyDtoH_v2(void *to, void *from, size_t n) {
  if (to && from) memcpy(to, from, n);
  return run("copy", n / 1000, NULL) ?: cuStreamSynchronize(NULL);
}

int cuCtxGetCurrent(struct context **out) { return *out = stack[depth], 0; }
int cuCtxSetCurrent(struct context *in) { return stack[depth] = alive(in), 0; }
int cuCtxPushCurrent_v2(struct context *in) { return stack[++depth] = alive(in), 0; }
int cuCtxPopCurrent_v2(struct context **out) { return *out = alive(stack[depth--]), 0; }
int cuCtxGetDevice(int *device) { return alive(stack[depth]) ? *device = stack[depth] - contexts, 0 : INVALID_CONTEXT; }
int cuDeviceGetUuid(unsigned char *uuid, int device) {
  for (int i = 0; i < 16; i++) uuid[i] = 0xA0 * device + i;
  const char *given = device ? NULL : getenv("GPU_UUID"); /* as "GPU-" and 32 digits, with dashes */
  for (int i = 0, length = 4; given && i < 16; i++, length = 2 + (given[2] == '-'))
    sscanf(given += length, "%2hhx", &uuid[i]);
  return 0;
}
int cuCtxSynchronize(void) {
  for (struct stream *stream = streams; stream < streams + stream_count; stream++)
    while (stream->context == stack[depth] && now() < stream->free_at) usleep(50);
  return fault_of(stack[depth]);
}
int cuDevicePrimaryCtxRetain(struct context **out, int device) {
  *out = &contexts[device];
  return (*out)->ended = false, (*out)->retained++, 0;
}
int cuDevicePrimaryCtxReset_v2(int device) {
  usleep(stand_in_query_us);
  require(!inside_queries, "a context ended during a query");
  contexts[device] = (struct context){.ended = true};
  for (struct stream *stream = streams; stream < streams + stream_count; stream++)
    if (stream->context == &contexts[device]) *stream = (struct stream){.destroyed = stream < streams + STREAMS};
  return 0;
}
int cuDevicePrimaryCtxRelease_v2(int device) { return --contexts[device].retained ? 0 : cuDevicePrimaryCtxReset_v2(device); }

/* Given a destroyed stream's number it takes that again, as the real driver does with addresses. */
int cuStreamCreate(intptr_t *handle, unsigned flags) {
  static int created;
  if (!*handle) *handle = REFUSED_STREAM - 1 - __sync_fetch_and_add(&created, 1) % 1024;
  return streams[*handle] = (struct stream){stack[depth]}, 0;
}
int cuStreamGetFlags(void *handle, unsigned *flags) { return *flags = !stream_of(handle)->blocking, 0; }
int cuStreamDestroy_v2(void *handle) { return stream_of(handle)->destroyed = true, 0; }
int cuStreamGetCtx(void *handle, struct context **out) { return *out = stream_of(handle)->context, 0; }
int cuStreamQuery(void *handle) {
  __sync_fetch_and_add(&stand_in_queries, 1);
  __sync_fetch_and_add(&inside_queries, 1);
  if (stand_in_query_us) usleep(stand_in_query_us);
  struct stream *stream = stream_of(handle);
  int result = disturb_captures(stream) ?: fault_of(stream->context) ?: now() < free_at(stream) ? NOT_READY : 0;
  return __sync_fetch_and_sub(&inside_queries, 1), result;
}

int cuStreamBeginCapture_v2(void *handle, int mode) {
  struct stream *stream = stream_of(handle);
  if (is_legacy(stream)) return UNSUPPORTED;
  usleep(stand_in_query_us);
  stream->mode = mode, stream->capturer = pthread_self(), stream->invalidated = false, stream->capturing = true;
  return __sync_fetch_and_add(&captures, 1), 0;
}
int cuStreamEndCapture(void *handle) {
  struct stream *stream = stream_of(handle);
  if (stream->mode != RELAXED && !pthread_equal(stream->capturer, pthread_self())) return WRONG_THREAD;
  stream->capturing = false;
  return __sync_fetch_and_sub(&captures, 1), stream->invalidated ? INVALIDATED : 0;
}
int cuStreamIsCapturing(void *handle, int *status) {
  struct stream *stream = stream_of(handle);
  for (struct stream *other = streams + STREAMS; is_legacy(stream) && other < streams + stream_count; other++)
    if (other->capturing && waits_for(stream, other)) return IMPLICIT;
  return *status = stream->capturing ? 1 + stream->invalidated : 0, 0;
}
int cuThreadExchangeStreamCaptureMode(int *mode) {
  int previous = capture_mode;
  return capture_mode = *mode, *mode = previous, 0;
}

int cuEventCreate(struct event **event, unsigned flags) {
  *event = calloc(1, sizeof **event);
  (*event)->context = alive(stack[depth]);
  return __sync_fetch_and_add(&stand_in_events, 1), 0;
}
int cuEventDestroy_v2(struct event *event) {
  alive(event->context);
  return free(event), __sync_fetch_and_sub(&stand_in_events, 1), 0;
}
int cuEventRecord(struct event *event, void *handle) {
  struct stream *stream = stream_of(handle);
  if (stream->context != event->context) return INVALID_HANDLE;
  if (stream->capturing) stream->invalidated = true; /* really it would become part of the graph */
  return event->at = free_at(stream) > now() ? free_at(stream) : now(), 0;
}
int cuStreamWaitEvent(void *handle, struct event *event, unsigned flags) {
  struct stream *stream = stream_of(handle);
  if (event->at > stream->free_at) stream->free_at = event->at;
  return 0;
}
int cuEventQuery(struct event *event) {
  return disturb_captures(NULL) ?: fault_of(alive(event->context)) ?: now() < event->at ? NOT_READY : 0;
}
int cuEventElapsedTime(float *ms, struct event *start, struct event *end) {
  return stand_in_timings++, *ms = (end->at - start->at) / 1e6, 0;
}

/* From version 99000 on, a launch is a function with other arguments. */
static int future_launch(int64_t us) { return run("future", us, NULL); }

int cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags, int *status) {
  void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void *(*libc_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"); /* not a preloaded one */
  char symbol[128];
  *found = version >= 99000 && !strcmp(name, "cuLaunchKernel") ? (void *)future_launch : NULL;
  for (const char **suffix = (const char *[]){flags & 2 ? "_ptsz" : "_v2", "_v2", "", NULL}; *suffix && !*found; suffix++) {
    snprintf(symbol, sizeof symbol, "%s%s", name, *suffix);
    *found = libc_dlsym(self, symbol);
  }
  return 0;
}

#include "stand_in_graphs.c"
#include "stand_in_memory.c"
