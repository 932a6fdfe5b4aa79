/* The launch gate. intercept.c describes the driver's calls, pacer.c decides when each may go, flight.c follows it on
 * the GPU, and durations.c learns how long it takes. stretches.c knows when a program times its work, graphs.h has
 * how a graph runs in pieces, link.c talks to the sidecar, and siblings.c to the task's other processes. */
#pragma once
#include "common.h"

static inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15ULL;
  return hash ^ (hash >> 29);
}

/* One kernel, graph, copy or fill, or a piece of one. */
struct work {
  void *stream, *context;
  uint64_t family;  /* the function or graph */
  uint64_t key;     /* under which its length is learned; never 0 */
  uint64_t size;    /* blocks or bytes; 0 if unknown */
  int64_t guess_ns; /* 0 to go by its family */
  bool is_transfer, is_one_thread;
  bool is_updated; /* lately, so its length may have jumped */
  /* Set by the pacer. */
  int64_t cost_ns, began_ns;
  void *start_event;
  bool guessed, unseen; /* its cost is unconfirmed; nothing like it has been timed */
  struct work *next;    /* of those being submitted */
};

/* Launches on one stream that no other thread's may come between. */
struct series {
  void *stream;
  struct series *next;
};

/* pacer.c */
void pacer_start(void);
bool pacer_is_enabled(void);
/* The current context, or NULL if work on this stream is not to be paced. */
void *pacer_context(void *stream);
/* Makes the call once its work may go. */
int pacer_submit(struct work *work, driver_call *real, const uint64_t *x);
/* Whether this thread is in such a call, which another library may pass through this one again. */
bool pacer_is_submitting(void);
void pacer_await_room(int64_t room_ns, bool behind_one_thread);
int64_t pacer_measured_ns(uint64_t key); /* 0 until it has been */
void pacer_begin_series(struct series *series);
void pacer_end_series(struct series *series);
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

/* link.c */
bool link_open(void); /* false if no sidecar is configured */
void link_keep(void);
void link_forget(void);
int64_t grant_word(int word);
void report_word(int word, int64_t value);
void report_more(int word, int64_t more);
void await_grant_change(int64_t sequence, int64_t timeout_ns);
/* Every process of the task may write it. Each sidecar's is new; under an older one it is this process's alone. */
extern int64_t *task_page;
