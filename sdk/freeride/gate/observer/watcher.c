/* The observer's thread. It asks the driver about a GPU only when a whole tick has passed without a launch there,
 * so it does not contend for the driver's locks while launches are flowing. */
#include "observer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

USE_OLDEST(pthread_mutex_timedlock);

static const int64_t TICK_NS = MS, DRAINING_TICK_NS = 400 * US, CONNECT_EVERY_NS = 1000 * MS;

struct driver driver;

static struct gpu gpus[MAX_GPUS];
static int gpus_used;
static const char *path;
static bool observing, started;
static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
static int pauses;

#define EACH_GPU(each) (struct gpu *each = gpus; each < gpus + LOAD(gpus_used); each++)

void lock_driver(void) { pthread_mutex_lock(&driver_lock); }
void unlock_driver(void) { pthread_mutex_unlock(&driver_lock); }

/* Returns once the watcher is out of the driver. */
void pause_watcher(void) {
  __atomic_add_fetch(&pauses, 1, __ATOMIC_SEQ_CST);
  lock_driver();
  unlock_driver();
}

void resume_watcher(void) { __atomic_sub_fetch(&pauses, 1, __ATOMIC_SEQ_CST); }

/* With NULL, every GPU. */
void make_busy(struct gpu *gpu) {
  if (gpu) {
    announce_busy(gpu);
  } else {
    for EACH_GPU(each) announce_busy(each);
  }
}

/* Some work can no longer be seen, so the trainer counts as busy from now on. */
void give_up(void) {
  __atomic_add_fetch(&pauses, 1, __ATOMIC_SEQ_CST);
  make_busy(NULL);
}

bool is_heard(void) {
  for EACH_GPU(gpu)
    if (LOAD(gpu->connected)) return true;
  return false;
}

const char *observed_path(void) {
  if (!LOAD(path)) SWAP_IF(path, NULL, sidecar_path());
  return path;
}

int64_t side_bytes(const char *name) {
  for EACH_GPU(gpu)
    if (LOAD(gpu->connected) && !strcmp(gpu->name, name)) return LOAD(gpu->page->side_bytes);
  return NONE;
}

/* The caller holds the driver lock. */
struct gpu *gpu_of_current_context(void) {
  struct gpu found = {.state = BUSY};
  if (driver.get_device(&found.device)) return NULL;
  for EACH_GPU(gpu)
    if (gpu->device == found.device) return gpu;
  unsigned char uuid[16];
  if (gpus_used == MAX_GPUS || driver.get_uuid(uuid, found.device)) return NULL;
  name_gpu(found.name, uuid);
  gpus[gpus_used] = found;
  return &gpus[__atomic_fetch_add(&gpus_used, 1, __ATOMIC_SEQ_CST)];
}

/* The caller holds the driver lock. Returns whether launches have stopped on a GPU that still has work. */
static bool look(void) {
  static bool relaxed; /* or a query would break a capture begun by a call that is not in calls.h */
  relaxed = relaxed || !driver.exchange_capture_mode(&(int){RELAXED_CAPTURE});
  place_streams();
  bool draining = false;
  for EACH_GPU(gpu) {
    if (!gpu->connected || LOAD(gpu->state) != QUIET || is_launching_on(gpu)) continue;
    if (!has_drained(gpu)) {
      draining = true;
    } else if (!LOAD(pauses)) {
      announce_idle(gpu);
    }
  }
  return draining;
}

static void *watch(void *unused) {
  prctl(PR_SET_NAME, "freeride");
  for (int64_t connected_ns = 0, gpus_seen = 0;;) {
    bool draining = false;
    if (is_heard() || !access(path, F_OK)) {
      lock_driver();
      if (!LOAD(pauses)) draining = look();
      unlock_driver();
    }
    if (gpus_seen != LOAD(gpus_used) || now_ns() - connected_ns >= CONNECT_EVERY_NS) {
      gpus_seen = LOAD(gpus_used);
      for EACH_GPU(gpu) keep_connection(gpu, path);
      connected_ns = now_ns();
    }
    for EACH_GPU(gpu) SWAP_IF(gpu->state, BUSY, QUIET);
    next_tick();
    sleep_ns(!is_heard() ? CONNECT_EVERY_NS : draining ? DRAINING_TICK_NS : TICK_NS);
  }
  return unused;
}

/* Keeps the watcher out of a dying driver. The wait is short, since exit may come from a signal handler. */
static void at_exit(void) {
  if (!observing) return;
  give_up();
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec++;
  if (!pthread_mutex_timedlock(&driver_lock, &deadline)) unlock_driver();
}

/* The child of a fork cannot use its parent's CUDA state, and must not keep its connections open. */
static void in_child(void) {
  observing = false;
  this_launcher = NULL;
  for EACH_GPU(gpu) drop_connection(gpu);
  gpus_used = 0;
}

void start_watcher(void) {
  if (!SWAP_IF(started, false, true)) return;
  atexit(at_exit); /* later than the runtime's handler, so that it runs earlier */
  start_thread(watch);
}

static bool find_driver(void) {
  return (driver.get_context = driver_function("cuCtxGetCurrent")) &&
         (driver.push_context = driver_function("cuCtxPushCurrent_v2")) &&
         (driver.pop_context = driver_function("cuCtxPopCurrent_v2")) &&
         (driver.get_device = driver_function("cuCtxGetDevice")) &&
         (driver.get_uuid = driver_function("cuDeviceGetUuid")) &&
         (driver.get_stream_context = driver_function("cuStreamGetCtx")) &&
         (driver.query_stream = driver_function("cuStreamQuery")) &&
         (driver.is_capturing = driver_function("cuStreamIsCapturing")) &&
         (driver.exchange_capture_mode = driver_function("cuThreadExchangeStreamCaptureMode")) &&
         (driver.create_event = driver_function("cuEventCreate")) &&
         (driver.destroy_event = driver_function("cuEventDestroy_v2")) &&
         (driver.record = driver_function("cuEventRecord")) && (driver.query_event = driver_function("cuEventQuery"));
}

/* Whether to observe this process. No thread waits for another here: that one may be in a library's constructor,
 * and hold the loader's lock. */
bool prepare(void) {
  static bool prepared, registered;
  if (__atomic_load_n(&prepared, __ATOMIC_ACQUIRE)) return observing;
  if (observed_path() && find_driver()) {
    observing = true;
    if (SWAP_IF(registered, false, true)) on_fork_in_child(in_child);
  }
  STORE(prepared, true);
  return observing;
}
