/* What the launch gate and the observer share: interpose.c catches the driver's calls, lookup.c finds the real
 * ones, and sidecar.c greets the sidecar. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "pages.h"

/* Bind to glibc's oldest versions of these, so that one build loads in images far older than its builder. */
#if defined(__x86_64__)
#define OLDEST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define OLDEST_GLIBC "GLIBC_2.17"
#else
#error "the launch gate and the observer support x86-64 and AArch64"
#endif
#define USE_OLDEST(name) __asm__(".symver " #name "," #name "@" OLDEST_GLIBC)
USE_OLDEST(clock_gettime);
USE_OLDEST(pthread_create);
USE_OLDEST(pthread_sigmask);

#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define INLINE static inline __attribute__((always_inline))

#define US 1000LL
#define MS 1000000LL
static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static inline void sleep_ns(int64_t ns) { nanosleep(&(struct timespec){ns / (1000 * MS), ns % (1000 * MS)}, NULL); }

/* The thread blocks every signal, since those are for the program's threads. */
static inline bool start_thread(void *(*run)(void *)) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  bool started = !pthread_create(&thread, NULL, run, NULL);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return started;
}

/* pthread_atfork would link to this strongly, and musl, which lacks it, would then start no program. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) __attribute__((weak));
static inline void on_fork_in_child(void (*handler)(void)) {
  if (__register_atfork) __register_atfork(NULL, NULL, handler, NULL);
}

/* The driver's own constants. */
enum { NOT_INITIALIZED = 3, NOT_READY = 600, UNTIMED_EVENT = 2, RELAXED_CAPTURE = 2 };
#define LEGACY_STREAM ((void *)1)
#define PER_THREAD_STREAM ((void *)2)

/* But for some of the kind MEMORY, a call takes at most eleven integers or pointers. */
typedef int driver_call(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                        uint64_t, uint64_t);
INLINE int invoke(driver_call *real, const uint64_t *x) {
  return real(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10]);
}

enum kind {
  INIT,
  LOOKUP,
  CONTEXT_SWITCH,
  PRIMARY_RETAIN,
  PRIMARY_RELEASE,
  PRIMARY_RESET,
  CONTEXT_END,
  GREEN_CONTEXT_END,
  STREAM_END,
  CAPTURE,
  CAPTURE_END,
  MEMORY,
  EVENT,
  GRAPH_CHANGE,
  /* From here on, a call queues something on a stream. The length of the first kind says nothing of the GPU's
   * work: a wait or a host function, say. */
  ORDERING,
  TRANSFER,
  KERNEL,
  CONFIGURED_KERNEL,
  GRAPH,
};
enum { NONE = -1 };
/* A TRANSFER that may be to or from the host, and whose arguments begin with two addresses and a size in bytes. */
enum { FROM_HOST = 1, TO_HOST, EITHER_WAY };

/* A row of calls.h. */
struct call {
  const char *symbol, *name;
  int since;
  bool per_thread;
  enum kind kind;
  int stream, size, what;
};

struct launch_config { /* the start of CUlaunchConfig */
  unsigned dimensions[7];
  void *stream;
};

/* The stream that a call acts on, with the two default streams by name. */
INLINE void *stream_of(const struct call *call, const uint64_t *x) {
  void *stream = call->stream == NONE ? NULL : (void *)x[call->stream];
  if (call->kind == CONFIGURED_KERNEL && x[0]) stream = ((const struct launch_config *)x[0])->stream;
  return stream ? stream : call->per_thread ? PER_THREAD_STREAM : LEGACY_STREAM;
}

/* A library that defines this is told when cuGetProcAddress finds a call that has no row. */
__attribute__((weak, visibility("hidden"))) void on_unknown_call(const char *name);

/* lookup.c */
static inline bool is_nvml(const char *symbol) {
  return symbol[0] == 'n' && symbol[1] == 'v' && symbol[2] == 'm' && symbol[3] == 'l';
}
typedef void *dlsym_function(void *, const char *);
dlsym_function *next_dlsym(void);
void *driver_function(const char *symbol);
void *next_function(const char *symbol, bool may_load_driver);

/* sidecar.c */
int new_connection(void);
bool greet(int connection, const char *path, const char *hello, int page, int *received, int count);
