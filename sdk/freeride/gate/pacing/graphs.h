/* Runs a long graph in pieces. graphs.c follows what the program does with its executable graphs, outline.c lists a
 * graph's nodes in an order in which they may run, pieces.c cuts that list and makes a graph of each part, and
 * replay.c launches those one after another.
 *
 * The program's own executable graph gets every update too, so it can always run in place of its pieces. */
#pragma once
#include <stddef.h>

#include "gate.h"

/* Why a graph cannot be cut, as freeride/pages.py has it. */
enum unsplit { SPLITTABLE, OWNS_MEMORY, HAS_CONDITIONS, WAITS_OUTSIDE, ON_DEVICE, UNFOLLOWED_UPDATE, DRIVER_REFUSED };

struct node {
  void *theirs;   /* by which the program names it; NULL if that is not known */
  void *own;      /* in the outline's copy */
  void *in_piece; /* in its piece's graph */
  size_t nested;  /* how many of the following nodes are inside this one, a child graph */
  int64_t ns;
  bool is_child, disabled;
};

/* A copy of a graph, which the program may destroy. Each node is listed after all that it depends on. */
struct outline {
  void *copy;
  struct node *nodes;
  size_t count;
  struct named {
    void *handle;
    size_t index;
  } *names; /* `theirs`, sorted; NULL until one is looked up */
};

/* The nodes from `first` to before `end`, with the child graphs that they are in. */
struct piece {
  size_t first, end;
  uint64_t key;
  int64_t guess_ns;
  void *graph, *exec;
};

struct graph {
  void *exec, *context;
  uint64_t flags, key;
  struct graph *next;
  pthread_mutex_t lock;
  enum unsplit unsplit;
  int64_t guess_ns; /* of the whole, once it has no outline */
  struct outline outline;
  struct piece *pieces; /* none while it runs whole */
  size_t piece_count;
  bool is_built;
  uint64_t launches, rebuilds, plans, planned_at; /* the last counts launches */
  uint64_t updated_at, fresh_starts;              /* the first counts launches, and is 0 before any update */
  /* Launches of one graph never overlap, even on different streams. */
  void *last_stream, *ended;
  bool roams, has_ended; /* it has changed streams; `ended` follows its latest launch */
};

extern struct graph_driver {
  int (*clone)(void **, void *), (*destroy)(void *), (*find_in_clone)(void **, void *, void *);
  int (*nodes)(void *, void **, size_t *), (*edges)(void *, void **, void **, size_t *);
  int (*edges_with_data)(void *, void **, void **, uint64_t *, size_t *); /* NULL before CUDA 12.3 */
  int (*node_type)(void *, int *), (*child)(void *, void **), (*destroy_node)(void *);
  int (*instantiate)(void **, void *, uint64_t), (*destroy_exec)(void *), (*enable)(void *, void *, unsigned);
  int (*wait_event)(void *, void *, unsigned);
} graph_driver;

/* graphs.c */
int graphs_intercept(const struct call *call, driver_call *real, const uint64_t *x);
struct graph *graph_take(void *exec); /* locked, or NULL */
void graph_give_up(struct graph *graph, enum unsplit reason);
void graphs_give_up(enum unsplit reason);
uint64_t new_graph_key(void);

/* outline.c */
enum unsplit outline_make(struct outline *outline, void *graph);
bool outline_renew_child(struct outline *outline, struct node *child);
struct node *outline_find(struct outline *outline, void *theirs);
void outline_free(struct outline *outline);

/* pieces.c */
void pieces_cut_finely(struct graph *graph);
void pieces_cut(struct graph *graph, int64_t piece_ns);
bool pieces_build(struct graph *graph);
void pieces_unbuild(struct graph *graph);
void pieces_free(struct graph *graph);

/* replay.c */
void replay_after_update(struct graph *graph);
int replay(struct graph *graph, struct work *whole, driver_call *real, const uint64_t *x);
