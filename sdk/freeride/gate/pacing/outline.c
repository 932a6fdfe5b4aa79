/* Copies a graph, and lists its nodes so that each comes after all that it depends on. */
#include "graphs.h"

#include <stdlib.h>

/* CUgraphNodeType */
enum { CHILD_NODE = 4, LAST_PLAIN_NODE = 7, ALLOCATION_NODE = 10, FREE_NODE, CONDITIONAL_NODE = 13 };

static enum unsplit objection_to(int type) {
  if (type <= LAST_PLAIN_NODE) return SPLITTABLE;
  if (type == ALLOCATION_NODE || type == FREE_NODE) return OWNS_MEMORY;
  if (type == CONDITIONAL_NODE) return HAS_CONDITIONS;
  /* What a node waits for may come from a branch beside it, which a cut would put behind it. */
  return type < CONDITIONAL_NODE ? WAITS_OUTSIDE : DRIVER_REFUSED;
}

static int by_handle(const void *a, const void *b) {
  const struct named *first = a, *second = b;
  return (first->handle > second->handle) - (first->handle < second->handle);
}

static struct named *look_up(struct named *sorted, size_t count, void *handle) {
  return bsearch(&(struct named){.handle = handle}, sorted, count, sizeof *sorted, by_handle);
}

static int get_edges(void *graph, void **from, void **to, uint64_t *data, size_t *count) {
  return graph_driver.edges_with_data ? graph_driver.edges_with_data(graph, from, to, data, count)
                                      : graph_driver.edges(graph, from, to, count);
}

/* Breadth first, so that branches which run side by side still do so within a piece. */
static bool sort_by_dependency(void *graph, void **handles, size_t count) {
  size_t edges = 0, sorted = 0;
  if (get_edges(graph, NULL, NULL, NULL, &edges)) return false;
  if (!edges) return true;
  /* Edges are numbered from 1, and those from one node are chained. */
  struct vertex {
    void *handle;
    size_t awaited, first_edge;
  } *vertices = calloc(count, sizeof *vertices);
  struct edge {
    size_t to, next;
  } *chains = calloc(edges + 1, sizeof *chains);
  struct named *names = calloc(count, sizeof *names);
  size_t *order = calloc(count, sizeof *order);
  void **from = calloc(3 * edges, sizeof *from);
  bool read = vertices && chains && names && order && from &&
              !get_edges(graph, from, from + edges, (uint64_t *)(from + 2 * edges), &(size_t){edges});
  for (size_t i = 0; read && i < count; i++) names[i] = (struct named){vertices[i].handle = handles[i], i};
  if (read) qsort(names, count, sizeof *names, by_handle);
  for (size_t edge = edges; read && edge; edge--) {
    struct named *tail = look_up(names, count, from[edge - 1]), *head = look_up(names, count, from[edges + edge - 1]);
    if (!(read = tail && head)) break;
    chains[edge] = (struct edge){head->index, vertices[tail->index].first_edge};
    vertices[tail->index].first_edge = edge;
    vertices[head->index].awaited++;
  }
  for (size_t i = 0; read && i < count; i++)
    if (!vertices[i].awaited) order[sorted++] = i;
  for (size_t i = 0; i < sorted; i++) {
    handles[i] = vertices[order[i]].handle;
    for (size_t edge = vertices[order[i]].first_edge; edge; edge = chains[edge].next)
      if (!--vertices[chains[edge].to].awaited) order[sorted++] = chains[edge].to;
  }
  free(vertices), free(chains), free(names), free(order), free(from);
  return sorted == count;
}

/* Appends a graph's nodes as `theirs`, each child graph's right after its own. */
static enum unsplit list(struct outline *outline, size_t *room, void *graph) {
  size_t count = 0;
  if (graph_driver.nodes(graph, NULL, &count)) return DRIVER_REFUSED;
  if (!count) return SPLITTABLE;
  void **handles = calloc(count, sizeof *handles);
  bool listed = handles && !graph_driver.nodes(graph, handles, &count) && sort_by_dependency(graph, handles, count);
  enum unsplit objection = listed ? SPLITTABLE : DRIVER_REFUSED;
  for (size_t i = 0; i < count && !objection; i++) {
    int type = 0;
    void *child = NULL;
    struct node *nodes = outline->nodes;
    if (outline->count == *room) nodes = realloc(nodes, (*room += *room + count) * sizeof *nodes);
    if (nodes) outline->nodes = nodes;
    objection = !nodes || graph_driver.node_type(handles[i], &type) ? DRIVER_REFUSED : objection_to(type);
    if (objection) break;
    size_t index = outline->count++;
    nodes[index] = (struct node){.theirs = handles[i], .is_child = type == CHILD_NODE};
    if (type != CHILD_NODE) continue;
    objection = graph_driver.child(handles[i], &child) ? DRIVER_REFUSED : list(outline, room, child);
    outline->nodes[index].nested = outline->count - index - 1;
  }
  free(handles);
  return objection;
}

static bool find_copies(struct node *nodes, size_t count, void *copy) {
  for (struct node *node = nodes; node < nodes + count; node += node->nested + 1) {
    void *child = NULL;
    if (graph_driver.find_in_clone(&node->own, node->theirs, copy)) return false;
    if (node->nested && (graph_driver.child(node->own, &child) || !find_copies(node + 1, node->nested, child)))
      return false;
  }
  return true;
}

enum unsplit outline_make(struct outline *outline, void *graph) {
  *outline = (struct outline){0};
  enum unsplit objection = list(outline, &(size_t){0}, graph);
  void *copy = NULL;
  if (!objection && !graph_driver.clone(&copy, graph)) outline->copy = copy;
  if (!objection && !(outline->copy && find_copies(outline->nodes, outline->count, copy))) objection = DRIVER_REFUSED;
  if (objection) outline_free(outline);
  return objection;
}

static void forget_names(struct outline *outline) {
  free(outline->names);
  outline->names = NULL;
}

/* After a child graph was replaced in the copy. Which of its new nodes stands for which of the program's is not known.
 */
bool outline_renew_child(struct outline *outline, struct node *child) {
  struct outline inner = {0};
  void *graph = NULL;
  bool renewed =
      !graph_driver.child(child->own, &graph) && !list(&inner, &(size_t){0}, graph) && inner.count == child->nested;
  for (size_t i = 0; renewed && i < inner.count; i++) {
    struct node *node = &child[i + 1], *new = &inner.nodes[i];
    renewed = !node->disabled;
    *node = (struct node){.own = new->theirs, .nested = new->nested, .ns = node->ns, .is_child = new->is_child};
  }
  forget_names(outline);
  outline_free(&inner);
  return renewed;
}

struct node *outline_find(struct outline *outline, void *theirs) {
  if (!outline->names) {
    if (!outline->count || !(outline->names = calloc(outline->count, sizeof *outline->names))) return NULL;
    for (size_t i = 0; i < outline->count; i++) outline->names[i] = (struct named){outline->nodes[i].theirs, i};
    qsort(outline->names, outline->count, sizeof *outline->names, by_handle);
  }
  struct named *found = theirs ? look_up(outline->names, outline->count, theirs) : NULL;
  return found ? &outline->nodes[found->index] : NULL;
}

void outline_free(struct outline *outline) {
  if (outline->copy) graph_driver.destroy(outline->copy);
  forget_names(outline);
  free(outline->nodes);
  *outline = (struct outline){0};
}
