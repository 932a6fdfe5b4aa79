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

/* The handle is a function's or a library kernel's. Any error is left for the launch to report. */
void load_kernel(void *handle) {
  void **known = &known_kernels[mix(0, (uint64_t)handle) % KNOWN_KERNELS], **other = known_kernels + ((known - known_kernels) ^ 1);
  if (!handle || __atomic_load_n(known, __ATOMIC_RELAXED) == handle || __atomic_load_n(other, __ATOMIC_RELAXED) == handle) return;
  __atomic_store_n(other, __atomic_exchange_n(known, handle, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
  if (!pacing_driver.load_function) return;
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
