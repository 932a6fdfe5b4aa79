/* The driver's functions, and the contexts in which the program has allocated. */
#include "backing.h"

#include <stdio.h>

#include "gate.h"

enum { MAX_CONTEXTS = 64 };

struct memory_driver vmm;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *contexts[MAX_CONTEXTS], *primary;
static int context_count;

static const char *failed_function;
static int failed_result;

/* The first is kept, since what is undone after it fails too. A full device is no fault. */
int note_result(const char *function, int result) {
  if (result && result != NO_MEMORY && !failed_function) failed_function = function, failed_result = result;
  return result;
}

void tell_failure(const char *consequence) {
  if (failed_function)
    fprintf(stderr, "FreeRide: %s: the driver's %s gave CUDA error %d\n", consequence, failed_function, failed_result);
  failed_function = NULL;
}

void lock_memory(void) {
  pthread_mutex_lock(&lock);
  failed_function = NULL;
}

void unlock_memory(void) {
  accounts_publish();
  pthread_mutex_unlock(&lock);
}

void contexts_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  context_count = 0;
}

static bool primary_is_active(void) {
  int active = 0;
  return !vmm.primary_state(0, &(unsigned){0}, &active) && active;
}

void *own_context(void) {
  void *context = NULL;
  int device = NONE;
  if (vmm.get_context(&context) || !context) return NULL;
  for (int i = 0; i < context_count; i++)
    if (contexts[i] == context) return context;
  if (context_count == MAX_CONTEXTS || vmm.get_device(&device) || device) return NULL;
  if (primary_is_active() && !vmm.retain_primary(&primary, 0)) vmm.release_primary(0);
  return contexts[context_count++] = context;
}

void *some_context(void) { return context_count ? contexts[0] : NULL; }

/* The hold has drained all paced work. This adds the rest, unless it would break a capture. */
void await_contexts(void) {
  lock_memory();
  for (int i = 0; i < context_count && !pacer_captures(); i++) {
    if (vmm.push_context(contexts[i])) continue;
    vmm.await_context();
    vmm.pop_context(&(void *){NULL});
  }
  unlock_memory();
}

static void forget(void *context) {
  int kept = 0;
  for (int i = 0; i < context_count; i++)
    if (contexts[i] != context) contexts[kept++] = contexts[i];
  context_count = kept;
  blocks_free_context(context);
  mover_forget_context(context);
  host_forget_context(context);
}

/* The driver frees a context's allocations as it ends, but knows nothing of those that we have backed. */
int memory_end_context(const struct call *call, driver_call *real, const uint64_t *x) {
  if (!context_count) return invoke(real, x);
  pacer_enter();
  lock_memory();
  int result = invoke(real, x);
  if (!result && call->kind >= CONTEXT_END) {
    forget((void *)x[0]);
  } else if (!result && !(int)x[0] && primary && (call->kind == PRIMARY_RESET || !primary_is_active())) {
    forget(primary);
  }
  unlock_memory();
  pacer_leave();
  return result;
}

#define FIND(field, symbol) (vmm.field = driver_function(#symbol))

bool vmm_find(void) {
  FIND(stream_id, cuStreamGetId);
  FIND(trim_graphs, cuDeviceGraphMemTrim);
  FIND(current_pool, cuDeviceGetMemPool);
  FIND(default_pool, cuDeviceGetDefaultMemPool);
  FIND(pool_attribute, cuMemPoolGetAttribute);
  return FIND(reserve, cuMemAddressReserve) && FIND(unreserve, cuMemAddressFree) && FIND(create, cuMemCreate) &&
         FIND(release, cuMemRelease) && FIND(map, cuMemMap) && FIND(unmap, cuMemUnmap) &&
         FIND(set_access, cuMemSetAccess) && FIND(export, cuMemExportToShareableHandle) &&
         FIND(import, cuMemImportFromShareableHandle) && FIND(copy_out, cuMemcpyDtoHAsync_v2) &&
         FIND(copy_in, cuMemcpyHtoDAsync_v2) && FIND(pin, cuMemHostRegister_v2) && FIND(create_stream, cuStreamCreate) &&
         FIND(await_stream, cuStreamSynchronize) && FIND(exchange_capture_mode, cuThreadExchangeStreamCaptureMode) &&
         FIND(create_event, cuEventCreate) && FIND(record, cuEventRecord) && FIND(await_event, cuEventSynchronize) &&
         FIND(get_context, cuCtxGetCurrent) && FIND(push_context, cuCtxPushCurrent_v2) &&
         FIND(pop_context, cuCtxPopCurrent_v2) && FIND(await_context, cuCtxSynchronize) &&
         FIND(get_device, cuCtxGetDevice) && FIND(get_attribute, cuDeviceGetAttribute) &&
         FIND(primary_state, cuDevicePrimaryCtxGetState) && FIND(retain_primary, cuDevicePrimaryCtxRetain) &&
         FIND(release_primary, cuDevicePrimaryCtxRelease_v2);
}
