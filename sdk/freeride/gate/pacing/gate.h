/* The launch gate. intercept.c describes the driver's calls, pacer.c decides when each may go,
 * durations.c learns how long they take, and link.c talks to the sidecar. */
#pragma once
#include "common.h"

static inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15ULL;
  return hash ^ (hash >> 29);
}

/* One kernel, graph, copy or fill. */
struct work {
  void *stream;
  uint64_t family; /* the function or graph */
  uint64_t shape;  /* the family with its dimensions */
  uint64_t size;   /* blocks or bytes; 0 if unknown */
  bool is_transfer;
  /* Set by the pacer. */
  uint64_t key;
  int64_t cost_ns, began_ns;
  void *context, *start_event;
  bool paced, guessed;
};

/* pacer.c */
void pacer_start(void);
void pacer_admit(struct work *work);
void pacer_submitted(struct work *work, bool succeeded);
void pacer_before_capture(void);
void pacer_after_capture(void);
int pacer_captures(void); /* how many are under way */
bool pacer_is_captured(void *stream);
/* From a hold to its release nothing is queued. It begins once the work that was let through has ended. */
void pacer_hold(void);
void pacer_release(void);
/* Around a call that needs no grant, but must not overlap a hold. */
void pacer_enter(void);
void pacer_leave(void);
void pacer_before_stream_ends(void);
void pacer_before_context_ends(void);

/* durations.c; the caller holds the pacer's lock. */
struct estimate {
  int64_t ns;
  bool confirmed, wants_timing;
};
struct estimate durations_estimate(const struct work *work);
void durations_learn(const struct work *work, int64_t ns, bool host_was_slow);

/* link.c */
bool link_open(void); /* false if no sidecar is configured */
void link_keep(void);
void link_forget(void);
int64_t grant_word(int word);
void report_word(int word, int64_t value);
void report_more(int word, int64_t more);
void await_grant_change(int64_t sequence, int64_t timeout_ns);
