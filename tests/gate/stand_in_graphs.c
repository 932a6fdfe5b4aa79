/* The stand-in driver's graphs. Part of stand_in_driver.c.
 *
 * A kernel node's parameters are a label and a length in microseconds, and it is logged as "node:LABEL". Of the nodes
 * that may run, the one added last goes first, so that a lost edge shows. Each launch is logged as "graph", with no
 * length. A small number in an executable graph's place is a graph of that many microseconds. */
enum { KERNEL_NODE = 0, CHILD_NODE = 4, ALLOCATION_NODE = 10, CONDITIONAL_NODE = 13, NOT_SUPPORTED = 801 };
enum { MOST_DEPENDENCIES = 8, UPDATE_FAILURE = 910 };

struct kernel_parameters {
  int64_t label, us;
};

struct graph_node {
  int type, dependency_count;
  struct kernel_parameters parameters;
  struct graph *owner, *child;
  struct graph_node *original, *dependencies[MOST_DEPENDENCIES];
  bool disabled, done, destroyed;
};

struct graph {
  struct graph_node **nodes;
  size_t count;
  bool destroyed;
  int64_t free_at; /* of an executable one */
};

int stand_in_graphs; /* that exist, executable or not, but for child graphs */

/* Nothing is freed, so that a use after the end is caught. */
static struct graph *existing(struct graph *graph) {
  return require(!graph->destroyed, "a graph that was destroyed"), graph;
}
static struct graph_node *existing_node(struct graph_node *node) {
  return require(!node->destroyed && existing(node->owner), "a node that was destroyed"), node;
}

static struct graph_node *append_node(struct graph *graph, struct graph_node node) {
  graph->nodes = realloc(graph->nodes, (graph->count + 1) * sizeof *graph->nodes);
  node.owner = graph;
  return graph->nodes[graph->count++] = memcpy(malloc(sizeof node), &node, sizeof node);
}

static struct graph_node *copy_of(struct graph *clone, const struct graph_node *original, bool nested) {
  for (size_t i = 0; i < clone->count; i++) {
    struct graph_node *node = clone->nodes[i];
    if (node->original == original || (nested && node->child && (node = copy_of(node->child, original, true))))
      return node;
  }
  return NULL;
}

static struct graph *clone_graph(struct graph *graph) {
  struct graph *clone = calloc(1, sizeof *clone);
  for (size_t i = 0; i < existing(graph)->count; i++) {
    struct graph_node *node = append_node(clone, *graph->nodes[i]);
    node->original = graph->nodes[i];
    if (node->child) node->child = clone_graph(node->child);
  }
  for (size_t i = 0; i < clone->count; i++)
    for (struct graph_node **each = clone->nodes[i]->dependencies;
         each < clone->nodes[i]->dependencies + clone->nodes[i]->dependency_count; each++)
      *each = copy_of(clone, *each, false);
  return clone;
}

static void destroy_graph(struct graph *graph) {
  for (size_t i = 0; i < existing(graph)->count; i++)
    if (graph->nodes[i]->child) destroy_graph(graph->nodes[i]->child);
  graph->destroyed = true;
}

int cuGraphCreate(struct graph **graph, unsigned flags) {
  return *graph = calloc(1, sizeof **graph), stand_in_graphs++, 0;
}
int cuGraphDestroy(struct graph *graph) { return destroy_graph(graph), __sync_fetch_and_sub(&stand_in_graphs, 1), 0; }
int cuGraphExecDestroy(struct graph *exec) { return cuGraphDestroy(exec); }

struct graph_node *stand_in_add_node(struct graph *graph, int type, int label, int us, struct graph *child) {
  return append_node(
      graph, (struct graph_node){.type = type, .parameters = {label, us}, .child = child ? clone_graph(child) : NULL});
}
void stand_in_add_edge(struct graph_node *from, struct graph_node *to) {
  require(to->dependency_count < MOST_DEPENDENCIES, "too many dependencies");
  to->dependencies[to->dependency_count++] = from;
}

int cuGraphClone(struct graph **clone, struct graph *graph) {
  for (size_t i = 0; i < graph->count; i++)
    if (graph->nodes[i]->type == ALLOCATION_NODE || graph->nodes[i]->type == CONDITIONAL_NODE) return NOT_SUPPORTED;
  return *clone = clone_graph(graph), __sync_fetch_and_add(&stand_in_graphs, 1), 0;
}
int cuGraphNodeFindInClone(struct graph_node **found, struct graph_node *original, struct graph *clone) {
  return (*found = copy_of(existing(clone), existing_node(original), false)) ? 0 : INVALID_VALUE;
}
int cuGraphGetNodes(struct graph *graph, struct graph_node **nodes, size_t *count) {
  if (nodes) memcpy(nodes, graph->nodes, graph->count * sizeof *nodes);
  return *count = existing(graph)->count, 0;
}
int cuGraphGetEdges_v2(struct graph *graph, struct graph_node **from, struct graph_node **to, uint64_t *data,
                       size_t *count) {
  *count = 0;
  for (size_t i = 0; i < existing(graph)->count; i++)
    for (int j = 0; j < graph->nodes[i]->dependency_count; j++, ++*count)
      if (from) from[*count] = graph->nodes[i]->dependencies[j], to[*count] = graph->nodes[i], data[*count] = 0;
  return 0;
}
int cuGraphNodeGetType(struct graph_node *node, int *type) { return *type = existing_node(node)->type, 0; }
int cuGraphChildGraphNodeGetGraph(struct graph_node *node, struct graph **child) {
  return *child = existing_node(node)->child, 0;
}

int cuGraphDestroyNode(struct graph_node *node) {
  struct graph *graph = existing_node(node)->owner;
  size_t kept = 0;
  for (size_t i = 0; i < graph->count; i++) {
    struct graph_node *other = graph->nodes[i];
    for (int j = other->dependency_count; j--;)
      if (other->dependencies[j] == node) other->dependencies[j] = other->dependencies[--other->dependency_count];
    if (other != node) graph->nodes[kept++] = other;
  }
  if (node->child) destroy_graph(node->child);
  return graph->count = kept, node->destroyed = true, 0;
}

int cuGraphKernelNodeSetParams_v2(struct graph_node *node, const struct kernel_parameters *parameters) {
  return existing_node(node)->parameters = *parameters, 0;
}
int cuGraphNodeSetParams(struct graph_node *node, const uint64_t *parameters) {
  if (parameters[0] != existing_node(node)->type) return INVALID_VALUE;
  if (!node->child) return cuGraphKernelNodeSetParams_v2(node, (const void *)&parameters[2]);
  destroy_graph(node->child);
  return node->child = clone_graph((struct graph *)parameters[2]), 0;
}

int stand_in_instantiations_left = -1; /* before the memory runs out */
int cuGraphInstantiateWithFlags(struct graph **exec, struct graph *graph, uint64_t flags) {
  if (!stand_in_instantiations_left) return 2;
  return stand_in_instantiations_left--, *exec = clone_graph(graph), __sync_fetch_and_add(&stand_in_graphs, 1), 0;
}

/* Nodes keep their names, and stay disabled. */
static int update_graph(struct graph *exec, struct graph *graph) {
  if (existing(exec)->count != existing(graph)->count) return UPDATE_FAILURE;
  for (size_t i = 0; i < exec->count; i++) {
    exec->nodes[i]->parameters = graph->nodes[i]->parameters;
    if (exec->nodes[i]->child && update_graph(exec->nodes[i]->child, graph->nodes[i]->child)) return UPDATE_FAILURE;
  }
  return 0;
}
int cuGraphExecUpdate_v2(struct graph *exec, struct graph *graph, void *information) {
  return update_graph(exec, graph);
}

#define IN_EXEC(change)                                                 \
  struct graph_node *own = copy_of(existing(exec), existing_node(node), true); \
  return own ? change : INVALID_VALUE
int cuGraphExecKernelNodeSetParams_v2(struct graph *exec, struct graph_node *node,
                                      const struct kernel_parameters *parameters) {
  IN_EXEC(cuGraphKernelNodeSetParams_v2(own, parameters));
}
int cuGraphExecChildGraphNodeSetParams(struct graph *exec, struct graph_node *node, struct graph *child) {
  IN_EXEC(update_graph(own->child, child));
}
int cuGraphNodeSetEnabled(struct graph *exec, struct graph_node *node, unsigned enabled) {
  IN_EXEC((own->disabled = !enabled, 0));
}

static void run_graph(struct graph *graph, void *stream);

static void run_node(struct graph_node *node, void *stream) {
  char kind[32];
  if (node->done) return;
  node->done = true;
  for (int i = node->dependency_count; i--;) run_node(node->dependencies[i], stream);
  snprintf(kind, sizeof kind, "node:%ld", node->parameters.label);
  if (node->child) run_graph(node->child, stream);
  else if (!node->disabled) run(kind, node->parameters.us, stream);
}

static void run_graph(struct graph *graph, void *stream) {
  for (size_t i = 0; i < graph->count; i++) graph->nodes[i]->done = false;
  for (size_t i = graph->count; i--;) run_node(graph->nodes[i], stream);
}

/* Launches of one executable graph never overlap. */
int cuGraphLaunch(struct graph *exec, void *handle) {
  if ((uintptr_t)exec < 1 << 20) return run("graph", (int64_t)exec, handle);
  cuStreamWaitEvent(handle, &(struct event){.at = existing(exec)->free_at}, 0);
  int result = run("graph", 0, handle);
  if (result) return result;
  run_graph(exec, handle);
  return exec->free_at = stream_of(handle)->free_at, 0;
}
