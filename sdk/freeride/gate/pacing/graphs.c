/* Follows the program's executable graphs from their making to their end, and passes each update on to the pieces. */
#include "graphs.h"

#include <stdlib.h>

#include "intercept.h"
#include "pacer.h"

enum { BUCKETS = 1024, CHILD_NODE = 4 };
enum { DEVICE_LAUNCH = 4, USE_NODE_PRIORITY = 8 }; /* CUgraphInstantiate_flags */

struct graph_driver graph_driver;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct graph *buckets[BUCKETS];
static enum unsplit all_unsplit;
/* Another library between this one and the driver may pass a call through here again. */
static THREAD_LOCAL bool inside;

/* The calls that do to a graph what a row's does to an executable one. */
static const char *const SETTERS[GRAPH_CHANGES] = {
    [SET_KERNEL_V1] = "cuGraphKernelNodeSetParams",
    [SET_KERNEL] = "cuGraphKernelNodeSetParams_v2",
    [SET_COPY] = "cuGraphMemcpyNodeSetParams",
    [SET_FILL] = "cuGraphMemsetNodeSetParams",
    [SET_HOST_FUNCTION] = "cuGraphHostNodeSetParams",
    [SET_RECORDED_EVENT] = "cuGraphEventRecordNodeSetEvent",
    [SET_AWAITED_EVENT] = "cuGraphEventWaitNodeSetEvent",
    [SET_ANY_NODE] = "cuGraphNodeSetParams",
    [SET_CHILD] = "cuGraphNodeSetParams",
};
static int (*setters[GRAPH_CHANGES])(void *, uint64_t);

static void in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  for (int i = 0; i < BUCKETS; i++) buckets[i] = NULL;
}

static bool find_driver(void) {
  struct graph_driver *driver = &graph_driver;
  for (int what = 0; what < GRAPH_CHANGES; what++)
    setters[what] = SETTERS[what] ? driver_function(SETTERS[what]) : NULL;
  driver->edges_with_data = driver_function("cuGraphGetEdges_v2");
  return (driver->wait_event = driver_function("cuStreamWaitEvent")) &&
         (driver->clone = driver_function("cuGraphClone")) &&
         (driver->destroy = driver_function("cuGraphDestroy")) &&
         (driver->find_in_clone = driver_function("cuGraphNodeFindInClone")) &&
         (driver->nodes = driver_function("cuGraphGetNodes")) &&
         ((driver->edges = driver_function("cuGraphGetEdges")) || driver->edges_with_data) &&
         (driver->node_type = driver_function("cuGraphNodeGetType")) &&
         (driver->child = driver_function("cuGraphChildGraphNodeGetGraph")) &&
         (driver->destroy_node = driver_function("cuGraphDestroyNode")) &&
         (driver->instantiate = driver_function("cuGraphInstantiateWithFlags")) &&
         (driver->destroy_exec = driver_function("cuGraphExecDestroy")) &&
         (driver->enable = driver_function("cuGraphNodeSetEnabled"));
}

uint64_t new_graph_key(void) {
  static uint64_t count;
  return mix(mix(0, __atomic_add_fetch(&count, 1, __ATOMIC_RELAXED)), GRAPH) | 1;
}

/* The caller holds the lock. */
static struct graph **link_to(void *exec) {
  struct graph **link = &buckets[mix(0, (uint64_t)exec) % BUCKETS];
  while (*link && (*link)->exec != exec) link = &(*link)->next;
  return link;
}

struct graph *graph_take(void *exec) {
  pthread_mutex_lock(&lock);
  struct graph *graph = *link_to(exec);
  pthread_mutex_unlock(&lock);
  if (!graph) return NULL;
  pthread_mutex_lock(&graph->lock);
  enum unsplit reason = __atomic_load_n(&all_unsplit, __ATOMIC_SEQ_CST);
  if (reason && !graph->unsplit) graph_give_up(graph, reason);
  return graph;
}

/* From now on it runs whole, as long as its nodes were found to take. */
void graph_give_up(struct graph *graph, enum unsplit reason) {
  graph->unsplit = reason;
  for (size_t i = 0; i < graph->outline.count; i++) graph->guess_ns += graph->outline.nodes[i].ns;
  pieces_free(graph);
  outline_free(&graph->outline);
}

void graphs_give_up(enum unsplit reason) { __atomic_store_n(&all_unsplit, reason, __ATOMIC_SEQ_CST); }

/* Returns the graph that had this handle. */
static struct graph *replace(void *exec, struct graph *graph) {
  pthread_mutex_lock(&lock);
  struct graph **link = link_to(exec), *old = *link;
  if (old) *link = old->next;
  if (graph) graph->next = *link, *link = graph;
  pthread_mutex_unlock(&lock);
  return old;
}

static void add(void *exec, void *source, uint64_t flags) {
  static bool has_looked, has_driver;
  pthread_mutex_lock(&lock);
  if (!has_looked) has_driver = find_driver(), on_fork_in_child(in_child);
  has_looked = true;
  pthread_mutex_unlock(&lock);
  /* A kernel of any graph may launch that one, to run once its own graph has ended. */
  if (flags & DEVICE_LAUNCH) graphs_give_up(ON_DEVICE);
  struct graph *graph = calloc(1, sizeof *graph);
  if (graph) {
    *graph = (struct graph){
        .exec = exec, .flags = flags & USE_NODE_PRIORITY, .key = new_graph_key(), .lock = PTHREAD_MUTEX_INITIALIZER};
    pacing_driver.get_context(&graph->context);
    graph->unsplit = has_driver ? outline_make(&graph->outline, source) : DRIVER_REFUSED;
  }
  /* One that is still listed ended with its context, and the driver's part of it did too. */
  struct graph *old = replace(exec, graph);
  if (old) free(old->pieces), free(old->outline.nodes), free(old->outline.names), free(old);
}

/* Out of the list first, since the driver may give its handle to another thread at once. */
static int destroy(driver_call *real, const uint64_t *x) {
  struct graph *graph = replace((void *)x[0], NULL);
  int result = invoke(real, x);
  if (!graph) return result;
  if (!result) graph_give_up(graph, DRIVER_REFUSED);
  if (!result && graph->ended) pacing_driver.destroy_event(graph->ended);
  free(graph->pieces), free(graph->outline.nodes), free(graph->outline.names), free(graph);
  return result;
}

/* The new graph has the same shape, so the lengths and the cuts are kept. A node stays disabled, but the driver
 * does not say which of another graph's it has been paired with. */
static enum unsplit follow_update(struct graph *graph, void *source) {
  struct outline new, *old = &graph->outline;
  enum unsplit objection = outline_make(&new, source);
  if (!objection && new.count != old->count) objection = UNFOLLOWED_UPDATE;
  for (size_t i = 0; !objection && i < old->count; i++) {
    new.nodes[i].ns = old->nodes[i].ns;
    struct node *same = old->nodes[i].disabled ? outline_find(&new, old->nodes[i].theirs) : NULL;
    if (same) same->disabled = true;
    else if (old->nodes[i].disabled) objection = UNFOLLOWED_UPDATE;
  }
  if (objection) return outline_free(&new), objection;
  pieces_unbuild(graph);
  outline_free(old);
  *old = new;
  graph->rebuilds++;
  return SPLITTABLE;
}

static bool set_in_copy(struct outline *outline, struct node *node, int what, uint64_t value) {
  if (what == ENABLE_NODE) return node->disabled = !(unsigned)value, true;
  uint64_t child[32] = {CHILD_NODE, 0, value}; /* CUgraphNodeParams */
  if (!setters[what] || setters[what](node->own, what == SET_CHILD ? (uint64_t)child : value)) return false;
  return !node->is_child || outline_renew_child(outline, node);
}

/* The piece gets the very call that the program made, if it has the whole node. */
static enum unsplit follow_node(struct graph *graph, int what, driver_call *real, const uint64_t *x) {
  struct node *node = outline_find(&graph->outline, (void *)x[1]);
  if (!node || !set_in_copy(&graph->outline, node, what, x[2])) return UNFOLLOWED_UPDATE;
  if (!graph->is_built) return SPLITTABLE;
  size_t index = node - graph->outline.nodes;
  const struct piece *piece = graph->pieces;
  while (piece->end <= index) piece++;
  if (index + node->nested >= piece->end ||
      invoke(real, (uint64_t[11]){(uint64_t)piece->exec, (uint64_t)node->in_piece, x[2], x[3]})) {
    pieces_unbuild(graph);
    graph->rebuilds++;
  }
  return SPLITTABLE;
}

static int change(struct graph *graph, const struct call *call, driver_call *real, const uint64_t *x) {
  if (call->what == DESTROY_EXEC) return destroy(real, x);
  int result = invoke(real, x);
  if (!result && call->what < DESTROY_EXEC) {
    uint64_t flags = call->what == MAKE_EXEC ? 0 : call->what == MAKE_EXEC_WITH_FLAGS ? x[2] : *(uint64_t *)x[2];
    add(*(void **)x[0], (void *)x[1], flags);
  }
  if (!result && graph && !graph->unsplit) {
    enum unsplit objection =
        call->what == UPDATE_EXEC ? follow_update(graph, (void *)x[1]) : follow_node(graph, call->what, real, x);
    if (objection) graph_give_up(graph, objection);
  }
  if (!result && graph) replay_after_update(graph);
  return result;
}

int graphs_intercept(const struct call *call, driver_call *real, const uint64_t *x) {
  if (inside || !pacer_is_enabled()) return invoke(real, x);
  /* The lock first: whoever has it may be waiting for a grant, which a hold must never do. */
  struct graph *graph = call->what >= DESTROY_EXEC ? graph_take((void *)x[0]) : NULL;
  /* That only waited for another thread's launch to end. */
  if (graph && call->what == DESTROY_EXEC) pthread_mutex_unlock(&graph->lock), graph = NULL;
  pacer_enter();
  inside = true;
  int result = change(graph, call, real, x);
  inside = false;
  pacer_leave();
  if (graph) pthread_mutex_unlock(&graph->lock);
  return result;
}
