/* Stands for libcuda.so.1: a GPU that runs work one piece after another, as arithmetic on the clock.
 * A kernel takes as many microseconds as its grid is wide, a graph as its handle says, a copy one for each
 * kilobyte. Each piece is logged as "kind submitted start end". */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t free_at;
static int log_fd, capture_broken;
static void *capturing, *destroyed;
static __thread void *context = (void *)7;
static __thread int capture_mode;

static int64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static int run(const char *kind, int64_t us, void *stream) {
  if (stream && stream == capturing) return 0;
  pthread_mutex_lock(&lock);
  int64_t submitted = now(), start = free_at > submitted ? free_at : submitted;
  free_at = start + us * 1000;
  dprintf(log_fd, "%s %ld %ld %ld\n", kind, submitted, start, free_at);
  pthread_mutex_unlock(&lock);
  return 0;
}

int cuInit(unsigned flags) {
  static int refused;
  if (getenv("MPS_NOT_READY_TIMES") && refused++ < atoi(getenv("MPS_NOT_READY_TIMES"))) return 807;
  log_fd = open(getenv("GPU_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0644);
  return 0;
}

#define LAUNCH(name, kind)                                                                                  \
  int name(void *f, unsigned x, unsigned y, unsigned z, unsigned a, unsigned b, unsigned c, unsigned bytes, \
           void *stream, void **parameters, void **extra) {                                                 \
    return !f || extra != (void **)11 ? 1 : run(kind, x, stream);                                           \
  }
LAUNCH(cuLaunchKernel, "kernel")
LAUNCH(cuLaunchKernel_ptsz, "per-thread")

int cuLaunchKernelEx(const unsigned *config, void *f, void **p, void **e) { return run("ex", config[0], 0); }
int cuGraphLaunch(void *graph, void *stream) { return run("graph", (int64_t)graph, stream); }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t n, void *stream) { return run("copy", n / 1000, stream); }

int cuCtxGetCurrent(void **out) { return *out = context, 0; }
int cuCtxSetCurrent(void *in) { return context = in, 0; }
int cuCtxSynchronize(void) {
  while (now() < free_at) usleep(50);
  return 0;
}
int cuStreamDestroy_v2(void *stream) { return destroyed = stream, 0; }
int cuStreamBeginCapture_v2(void *stream, int mode) { return capturing = stream, 0; }
int cuStreamEndCapture(void *stream) { return capturing = 0, capture_broken; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = stream == capturing, 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) {
  int previous = capture_mode;
  return capture_mode = *mode, *mode = previous, 0;
}

int cuEventCreate(int64_t **event, unsigned flags) { return *event = calloc(1, sizeof **event), 0; }
int cuEventDestroy_v2(int64_t *event) { return free(event), 0; }
int cuEventRecord(int64_t *event, void *stream) {
  if (stream == destroyed) abort();
  if (stream == capturing) capture_broken = 901;
  return *event = free_at > now() ? free_at : now(), 0;
}
int cuEventQuery(int64_t *event) {
  if (capturing && capture_mode != 2) capture_broken = 901;
  return now() >= *event ? 0 : 600;
}
int cuEventElapsedTime(float *ms, int64_t *start, int64_t *end) { return *ms = (*end - *start) / 1e6, 0; }

int cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags, int *status) {
  *found = !strcmp(name, "cuGetProcAddress") ? (void *)cuGetProcAddress_v2
           : strcmp(name, "cuLaunchKernel")  ? NULL
           : flags & 2                       ? (void *)cuLaunchKernel_ptsz
                                             : (void *)cuLaunchKernel;
  return 0;
}
