/* What the launch gate does about a side task's memory: it enforces the quota, and backs allocations with virtual
 * memory, so that they can be parked on the host and return to the same addresses. backing.h lists the parts. */
#pragma once
#include "common.h"

/* The `what` of each row of calls.h. */
enum {
  /* These may wait for room. */
  MEM_ALLOC = 1,
  MEM_ALLOC_PITCH,
  MEM_ALLOC_ASYNC,
  MEM_ALLOC_FROM_POOL,
  MEM_CREATE,
  /* These first wait for the GPU, or for the sidecar. */
  MEM_FREE,
  MEM_POOL_TRIM,
  MEM_INFO,
  MEM_TOTAL,
  MEM_NVML_INFO,
  MEM_NVML_INFO_V2,
  MEM_IPC_OPEN,
  /* The rest only wait while the memory is away. */
  MEM_ALLOC_MANAGED,
  MEM_FREE_ASYNC,
  MEM_POOL_CREATE,
  MEM_POOL_DESTROY,
  MEM_POOL_GET,
  MEM_POOL_SET,
  MEM_RELEASE,
  MEM_MAP,
  MEM_UNMAP,
  MEM_SET_ACCESS,
  MEM_RETAIN,
  MEM_PROPERTIES,
  MEM_EXPORT,
  MEM_BIND_HANDLE,
  MEM_BIND_ADDRESS,
  MEM_EXPORT_RANGE,
  MEM_MAP_ARRAYS,
  MEM_IPC_GET,
  MEM_RANGE,
  MEM_ATTRIBUTE,
  MEM_ATTRIBUTES,
  MEM_LOOKS_UP, /* the driver looks its pointers up, and would not find parked ones */
};

int memory_intercept(const struct call *call, driver_call *real, const uint64_t *x);
void memory_before_init(void);
void memory_start(void); /* after cuInit has succeeded */
int memory_end_context(const struct call *call, driver_call *real, const uint64_t *x);
