/* Gives the trainer the memory that it would have alone. A call that fails for want of it waits for side tasks to
 * be parked or killed, and is made again. What they hold is reported as free. */
#include "intercept.h"

#include <errno.h>
#include <string.h>

/* NVIDIA's libraries take a little memory by ways that cannot be intercepted, so this much is kept free of side tasks. */
#define CUSHION (128LL << 20)
static const int64_t PATIENCE_NS = 20000 * MS;

static THREAD_LOCAL bool asking; /* another library may pass our own calls back here */
static int64_t allocations;

static bool name_device(char *name, int device) {
  unsigned char uuid[16];
  if (device == NONE && driver.get_device(&device)) return false;
  return !driver.get_uuid(uuid, device) && (name_gpu(name, uuid), true);
}

static int device_of(const struct call *call, const uint64_t *x) {
  enum { LOCATION_TYPE = 2, LOCATION, ON_DEVICE = 1 }; /* in CUmemAllocationProp */
  const int *properties = (const int *)x[2];
  if (call->kind == PRIMARY_RETAIN) return x[1];
  if (call->kind == MEMORY && call->what == CREATES) return properties[LOCATION_TYPE] == ON_DEVICE ? properties[LOCATION] : MAX_GPUS;
  if (strcmp(call->name, "cuCtxCreate")) return NONE;
  return call->since < 11040 ? x[2] : call->since < 12050 ? x[4] : x[3];
}

static int64_t bytes_of(const struct call *call, const uint64_t *x) {
  if (call->kind != MEMORY || call->what == MAY_ALLOCATE) return 0;
  uint64_t bytes = call->what == ALLOCATES_ROWS ? x[2] * x[3] : x[1];
  return bytes > INT64_MAX ? INT64_MAX : (int64_t)bytes;
}

/* Side tasks may have left just after the failure, so it is always tried once more. */
int retry_with_room(const struct call *call, driver_call *real, const uint64_t *x) {
  int saved_errno = errno, result = NO_MEMORY;
  char name[NAME_BYTES];
  if (!asking && prepare() && name_device(name, device_of(call, x))) {
    struct recall wanted = {.gpu = name, .bytes = bytes_of(call, x), .deadline_ns = now_ns() + PATIENCE_NS};
    asking = true;
    for (bool again = true; again && result == NO_MEMORY;) {
      again = side_bytes(name) && recall(&wanted);
      wanted.failed_ns = now_ns();
      result = intercept_once(call, real, x);
    }
    asking = false;
  }
  errno = saved_errno;
  return result;
}

static bool has_cushion(void) {
  static int (*get_info)(size_t *, size_t *);
  size_t free_bytes, total_bytes;
  if (!get_info) get_info = driver_function("cuMemGetInfo_v2");
  return !get_info || get_info(&free_bytes, &total_bytes) || free_bytes >= CUSHION;
}

static void keep_cushion(void) {
  char name[NAME_BYTES];
  if (!prepare() || !name_device(name, NONE) || side_bytes(name) <= 0) return;
  struct recall wanted = {.gpu = name, .bytes = CUSHION, .deadline_ns = now_ns() + PATIENCE_NS};
  do {
    wanted.failed_ns = now_ns();
  } while (!has_cushion() && recall(&wanted));
}

/* An answer stands until something is allocated or freed, so a trainer that asks in every step seldom waits. */
static int64_t free_alone(const char *name, int64_t free_bytes, int64_t total_bytes) {
  static THREAD_LOCAL struct {
    int64_t hash, free_bytes, side_bytes, allocations, answer;
  } last;
  int64_t hash = 0, held = side_bytes(name), count = LOAD(allocations);
  if (!held) return free_bytes;
  for (const char *at = name; *at; at++) hash = (uint64_t)hash * 31 + *at;
  if (last.hash != hash || last.free_bytes != free_bytes || last.side_bytes != held || last.allocations != count)
    last = (typeof(last)){hash, free_bytes, held, count, ask_free_bytes(name)};
  return most(free_bytes, least(last.answer, total_bytes));
}

static void tell_free(int64_t *free_bytes, const int64_t *total_bytes) {
  char name[NAME_BYTES];
  if (free_bytes && prepare() && name_device(name, NONE))
    *free_bytes = free_alone(name, *free_bytes, total_bytes ? *total_bytes : INT64_MAX);
}

/* In both of NVML's structures the used bytes follow the free ones. A program that only asks NVML loads no CUDA. */
static void tell_free_by_nvml(void *device, int64_t total_bytes, int64_t *free_bytes) {
  static int (*get_name)(void *, char *, unsigned);
  char name[NAME_BYTES];
  if (!get_name) get_name = driver_function("nvmlDeviceGetUUID");
  if (!get_name || !observed_path() || get_name(device, name, sizeof name)) return;
  int64_t alone = free_alone(name, free_bytes[0], least(total_bytes, free_bytes[0] + free_bytes[1]));
  free_bytes[1] -= alone - free_bytes[0];
  free_bytes[0] = alone;
}

int about_memory(const struct call *call, driver_call *real, const uint64_t *x) {
  int result = invoke(real, x);
  bool allocates = call->what < TELLS_FREE;
  if (allocates && result == NO_MEMORY) result = retry_with_room(call, real, x);
  if (result || asking) return result;
  int saved_errno = errno;
  int64_t *words = (int64_t *)x[1];
  asking = true;
  if (allocates) __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
  if (allocates && call->stream == NONE) keep_cushion(); /* a pool's allocations are too many to ask after */
  if (call->what == TELLS_FREE) tell_free((int64_t *)x[0], words);
  if (call->what == NVML_TELLS_FREE) tell_free_by_nvml((void *)x[0], words[0], &words[1]);
  if (call->what == NVML_TELLS_FREE_V2) tell_free_by_nvml((void *)x[0], words[1], &words[3]);
  asking = false;
  errno = saved_errno;
  return 0;
}
