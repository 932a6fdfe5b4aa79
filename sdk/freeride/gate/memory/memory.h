/* What the launch gate does about a side task's memory. */
#pragma once
#include "common.h"

INLINE int memory_intercept(const struct call *call, driver_call *real, const uint64_t *x) {
  return (void)call, invoke(real, x);
}
INLINE void memory_start(void) {}
INLINE void memory_before_init(void) {}
INLINE int memory_end_context(const struct call *call, driver_call *real, const uint64_t *x) {
  return (void)call, invoke(real, x);
}
