/* The observer, which tells the sidecar when a trainer has nothing queued on a GPU. launches.c notes each launch,
 * streams.c knows where work may be queued, lifetimes.c follows captures and contexts, watcher.c asks the driver
 * once launches have stopped, and signals.c writes the markers. A launch takes no lock, and whatever is in doubt
 * counts as busy. room.c gets memory back from side tasks, by the questions of questions.c. */
#pragma once
#include "common.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define SWAP_IF(place, expected, value) __sync_bool_compare_and_swap(&(place), expected, value)
#define HIDDEN __attribute__((visibility("hidden")))

enum { MAX_GPUS = 64, MAX_STREAMS = 2048, MAX_LAUNCHERS = 1024 };

/* A GPU that the process has launched on, and its connection to the sidecar. */
struct gpu {
  /* A launch makes it BUSY. Each of the watcher's ticks makes BUSY QUIET, and may make QUIET IDLE. */
  enum { BUSY, QUIET, IDLE } state;
  int device;
  char name[48]; /* its UUID, as NVML writes it */
  struct signal_page *page;
  uint32_t opened; /* the number of the latest OPEN marker; its CLOSE has the next */
  bool connected;
  int connection;
  uint64_t inode; /* of the connection, or 0 without one */
};

/* A stream that has had work. The per-thread default streams count as their context's legacy stream, whose
 * query covers them. */
struct stream {
  enum { FREE, CLAIMED, LIVE, DESTROYED } state;
  void *handle;    /* once DESTROYED, an event that follows its last work */
  void *context;   /* of the legacy stream from the start; of any other once it has a gpu */
  struct gpu *gpu; /* NULL until the watcher has asked the driver: it may then be any */
};

/* A thread that launches. Only that thread writes here. */
struct launcher {
  const struct stream *inside; /* where it is launching now, if it is */
  void *handle;                /* the stream of its last launch, as the program calls it */
  const struct stream *stream;
  uint64_t tick; /* when it last made that stream's GPU busy */
  bool taken;
} __attribute__((aligned(64)));

/* launches.c */
extern HIDDEN THREAD_LOCAL struct launcher *this_launcher;
extern HIDDEN uint64_t tick;
int launch_slowly(void *handle, driver_call *real, const uint64_t *x);
void next_tick(void);
bool is_launching_on(const struct gpu *gpu);

/* streams.c */
const struct stream *find_stream(void *handle, void *context);
const struct stream *add_stream(void *handle, void *context);
void place_streams(void);
bool has_drained(const struct gpu *gpu);
void before_stream_ends(void *handle);
void forget_streams(void *context, int device);

/* lifetimes.c */
int change_lifetime(const struct call *call, driver_call *real, const uint64_t *x);

/* watcher.c */
extern HIDDEN struct driver {
  int (*get_context)(void **), (*push_context)(void *), (*pop_context)(void **);
  int (*get_device)(int *), (*get_uuid)(void *, int), (*get_stream_context)(void *, void **);
  int (*query_stream)(void *), (*is_capturing)(void *, int *), (*exchange_capture_mode)(int *);
  int (*create_event)(void **, unsigned), (*destroy_event)(void *), (*record)(void *, void *), (*query_event)(void *);
} driver;
bool prepare(void);
void start_watcher(void);
bool is_heard(void);
void give_up(void);
void lock_driver(void);
void unlock_driver(void);
void pause_watcher(void);
void resume_watcher(void);
struct gpu *gpu_of_current_context(void);
void make_busy(struct gpu *gpu);
const char *observed_path(void);
int64_t side_bytes(const char *name); /* as the sidecar last said, or NONE if it has not */

/* signals.c */
const char *sidecar_path(void);
void keep_connection(struct gpu *gpu, const char *path);
void drop_connection(struct gpu *gpu);
void announce_idle(struct gpu *gpu);
void announce_busy(struct gpu *gpu);
void name_gpu(char *name, const unsigned char *uuid);

/* room.c */
enum { NO_MEMORY = 2, NAME_BYTES = 96 };
enum { MAY_ALLOCATE, ALLOCATES, ALLOCATES_ROWS, CREATES, TELLS_FREE, NVML_TELLS_FREE, NVML_TELLS_FREE_V2 };
int about_memory(const struct call *call, driver_call *real, const uint64_t *x);
int retry_with_room(const struct call *call, driver_call *real, const uint64_t *x);

/* questions.c */
struct recall {
  const char *gpu;
  int64_t bytes, failed_ns, deadline_ns;
  int tries;
  bool of_warden;
};
bool recall(struct recall *recall); /* waits for room; false if this try is to be the last */
int64_t ask_free_bytes(const char *gpu); /* NONE without an answer */
