/* Loads a kernel's code, or the data for a copy, before the call asks for a grant.
 *
 * The driver would do it inside the call, for up to seconds. The gate would be busy meanwhile, long past its bubble,
 * and the sidecar would charge that to the budget as a delay of the trainer's. */
#include "pacer.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

enum { KNOWN_KERNELS = 1 << 14, POPULATE_READ = 22 /* since Linux 5.14 */ };
static const uint64_t WORTH_LOADING_BYTES = 1 << 20;

static void *known_kernels[KNOWN_KERNELS];

/* Each has two places, so that two which share one do not keep displacing each other. */
static bool is_new(void *handle) {
  uint64_t place = mix(0, (uint64_t)handle) % KNOWN_KERNELS;
  void **first = &known_kernels[place], **second = &known_kernels[place ^ 1];
  if (__atomic_load_n(first, __ATOMIC_RELAXED) == handle) return false;
  if (__atomic_load_n(second, __ATOMIC_RELAXED) == handle) return false;
  __atomic_store_n(second, __atomic_exchange_n(first, handle, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
  return true;
}

/* The handle is a function's or a library kernel's. Any error is left for the launch to report. */
void load_kernel(void *handle) {
  if (!handle || !pacing_driver.load_function || !is_new(handle)) return;
  int mode = RELAXED_CAPTURE, state; /* or this might break a capture that is under way on another stream */
  pacing_driver.exchange_capture_mode(&mode);
  bool is_function = !pacing_driver.is_loaded(&state, handle);
  if (is_function || !pacing_driver.function_of(&handle, handle)) pacing_driver.load_function(handle);
  pacing_driver.exchange_capture_mode(&mode);
}

/* Weights are often copied straight from a mapped file. */
void load_source(uint64_t address, uint64_t bytes) {
  if (bytes < WORTH_LOADING_BYTES) return;
  int saved_errno = errno;
  uint64_t into_page = address % getpagesize();
  madvise((void *)(address - into_page), bytes + into_page, POPULATE_READ);
  errno = saved_errno;
}
