/* Stands between a program and the CUDA driver, however the program finds the driver's functions: by
 * linking, by dlsym, or by cuGetProcAddress, as the runtime and NVIDIA's libraries do. Unlike CUPTI this
 * needs no library of a matching version, and leaves the one profiler slot to the program.
 *
 * Each library's intercept.h says what to do with a call. That is compiled into every stand-in, where the
 * call's row is a constant. */
#include "intercept.h"

#include <dlfcn.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

enum { WANTS_PER_THREAD_STREAM = 2, NEWEST_KNOWN_VERSION = 13000 };

enum {
#define CALL(symbol, ...) INDEX_##symbol,
#include "calls.h"
  CALLS
};

static const struct call calls[CALLS] = {
#define CALL(symbol, name, ...) {#symbol, #name, __VA_ARGS__},
#include "calls.h"
};

/* A call has three stand-ins: the exported one, and two to hand out. Each only ever leads to one function, so
 * other libraries that intercept the same call are neither passed over nor called in a circle. */
enum { EXPORTED, STAND_INS = 3 };
static driver_call *reals[CALLS][STAND_INS];

static int look_up(driver_call *real, const uint64_t *x);

INLINE int forward(int index, int which, const uint64_t *x) {
  driver_call **real = &reals[index][which];
  if (which == EXPORTED && __builtin_expect(!*real, 0) && !(*real = next_function(calls[index].symbol, true)))
    return NOT_INITIALIZED;
  return calls[index].kind == LOOKUP ? look_up(*real, x) : intercept(&calls[index], *real, x);
}

/* A few calls about memory take more than `invoke` passes on. */
#define STAND_IN(function, index, which)                                                                           \
  int function(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h,     \
               uint64_t i, uint64_t j, uint64_t k, uint64_t l, uint64_t m, uint64_t n, uint64_t o, uint64_t p) {   \
    if (calls[index].kind != MEMORY) return forward(index, which, (uint64_t[]){a, b, c, d, e, f, g, h, i, j, k});  \
    return forward(index, which, (uint64_t[]){a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p});                    \
  }
#define CALL(symbol, ...)                           \
  EXPORT STAND_IN(symbol, INDEX_##symbol, EXPORTED) \
  static STAND_IN(first_##symbol, INDEX_##symbol, 1) static STAND_IN(second_##symbol, INDEX_##symbol, 2)
#include "calls.h"

static void *const stand_ins[CALLS][STAND_INS] = {
#define CALL(symbol, ...) {symbol, first_##symbol, second_##symbol},
#include "calls.h"
};

static void *stand_in_for(int index, driver_call *real) {
  if (!real) return NULL;
  for (int which = 0; which < STAND_INS; which++)
    if (real == stand_ins[index][which]) return real;
  for (int which = EXPORTED + 1; which < STAND_INS; which++) {
    driver_call *taken = __sync_val_compare_and_swap(&reals[index][which], NULL, real);
    if (!taken || taken == real) return stand_ins[index][which];
  }
  on_missed_call(&calls[index]);
  return real;
}

static int by_symbol(const char *symbol) {
  for (int index = 0; index < CALLS; index++)
    if (!strcmp(calls[index].symbol, symbol)) return index;
  return NONE;
}

static int by_name(const char *name, int version, bool per_thread) {
  int best = NONE; /* later rows are newer, and the per-thread row follows its twin */
  for (const struct call *call = calls; call < calls + CALLS; call++)
    if (!strcmp(call->name, name) && call->since <= version && (per_thread || !call->per_thread)) best = call - calls;
  return best;
}

/* Whether cuGetProcAddress has found a revision that calls.h does not know, whose arguments may differ. */
static bool is_newer_than_known(driver_call *real, const uint64_t *x) {
  void *known = NULL;
  if ((int)x[2] <= NEWEST_KNOWN_VERSION) return false;
  invoke(real, (uint64_t[11]){x[0], (uint64_t)&known, NEWEST_KNOWN_VERSION, x[3]});
  return known != *(void **)x[1];
}

static int look_up(driver_call *real, const uint64_t *x) {
  int result = invoke(real, x);
  int index = result ? NONE : by_name((const char *)x[0], (int)x[2], x[3] & WANTS_PER_THREAD_STREAM);
  void **found = (void **)x[1];
  if (index == NONE && !result && *found && on_unknown_call) on_unknown_call((const char *)x[0]);
  if (index == NONE) return result;
  if (is_newer_than_known(real, x)) {
    on_missed_call(&calls[index]);
  } else {
    *found = stand_in_for(index, *found);
  }
  return result;
}

EXPORT void *dlsym(void *handle, const char *symbol) {
  bool nvidias = (symbol[0] == 'c' && symbol[1] == 'u') || is_nvml(symbol);
  int index = nvidias && handle != RTLD_NEXT ? by_symbol(symbol) : NONE;
  /* This must compile to a jump: dlsym finds RTLD_NEXT and RTLD_DEFAULT from its return address. */
  if (index == NONE) return next_dlsym()(handle, symbol);
  void *found = next_dlsym()(handle, symbol);
  /* Our own export must not pass for a driver, or for a newer one. Failing as dlsym would sets dlerror. */
  if (found == stand_ins[index][EXPORTED] && !next_function(symbol, false)) found = next_dlsym()(RTLD_NEXT, symbol);
  return stand_in_for(index, found);
}
