/* The parts of the pacer. Their callers hold its lock, but for stretches.c, whose state is each thread's own. */
#pragma once
#include "gate.h"

extern struct pacing_driver {
  int (*create_event)(void **, unsigned), (*destroy_event)(void *), (*record)(void *, void *);
  int (*query)(void *), (*elapsed)(float *, void *, void *);
  int (*get_context)(void **), (*set_context)(void *), (*stream_flags)(void *, unsigned *);
  int (*is_capturing)(void *, int *), (*exchange_capture_mode)(int *);
  int (*load_function)(void *), (*is_loaded)(int *, void *),
      (*function_of)(void **, void *); /* NULL before CUDA 12.4 */
} pacing_driver;

/* flight.c */
void flight_begin(struct work *work, bool timed);
void flight_end(const struct work *work, bool succeeded);
void flight_fence(void);
void flight_mark_delay(void); /* the latest work may be waiting for the host */
void flight_retire(void);
void flight_catch_up(void);
void flight_set_busy(bool busy);
void flight_before_capture(void);
void flight_destroy_events(void);
void flight_forget(void);
int64_t flight_queued_ns(int64_t now);
int64_t flight_last_launch_ns(void);
bool flight_is_busy(void);
bool flight_is_empty(void);
bool flight_is_fenced(void);
bool flight_is_full(void);
bool flight_is_delayed(void); /* whether what was marked is running, and has been for longer than it would alone */

/* durations.c */
struct estimate {
  int64_t ns;
  bool seen, confirmed, wants_timing;
};
/* Timing work also lengthens it, so `sparingly` asks for less of that. */
struct estimate durations_estimate(const struct work *work, bool sparingly);
int64_t durations_measured_ns(uint64_t key);
void durations_learn(const struct work *work, int64_t ns, bool host_was_slow);

/* loading.c, which needs no lock */
void load_kernel(void *handle);
void load_source(uint64_t address, uint64_t bytes);

/* siblings.c */
struct siblings {
  int count;         /* of the task's other processes that are launching */
  int64_t queued_ns; /* by all of them */
};
struct siblings siblings_at(int64_t now);
void siblings_tell(int64_t now, int64_t queued_ns);
void siblings_forget(void);

/* stretches.c */
static const int64_t LONGEST_STRETCH_NS = 12 * MS;
enum stretch {
  NO_STRETCH,
  KNOWN_STRETCH,   /* the lengths of its work are */
  GUESSED_STRETCH, /* some are not */
  LONG_STRETCH,    /* too long to be kept whole */
  ENDLESS_STRETCH, /* too long even to hurry for a delay kernel */
};
enum stretch stretch_now(void);
int64_t stretch_room_ns(const struct work *work, const struct estimate *estimate);
int64_t stretch_unseen_ns(void); /* the part of its cost that is a blind guess */
void stretch_add(const struct work *work);
int stretch_intercept(const struct call *call, driver_call *real, const uint64_t *x);
