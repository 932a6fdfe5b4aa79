/* Cuts a graph's outline into pieces, and makes an executable graph of each.
 *
 * A piece is a clone without the other pieces' nodes, so it keeps all that the driver knows of its own. Since the
 * outline is in order of dependency, every path between two of its nodes lies within it, and the stream's order
 * stands for the edges that were cut. */
#include "graphs.h"

#include <stdlib.h>

/* At first nothing is known of the nodes' lengths, and a piece has only a few. */
enum { FEW_PIECES = 64, FEW_NODES = 8, MOST_FIRST_PIECES = 1024 };

/* Some of the outline's nodes, as they are in one clone. */
struct part {
  void *graph;
  struct named *members;
  size_t count;
};

/* Nodes that are not cut apart. Only its kernels, copies and the like are counted. */
struct unit {
  size_t end, nodes;
  int64_t ns;
};

/* A short child graph is one unit, so that its piece can follow when it is replaced, as XLA does for every launch. */
static struct unit unit_at(const struct node *nodes, size_t first, int64_t piece_ns) {
  struct unit unit = {.end = first + nodes[first].nested + 1};
  for (size_t i = first; i < unit.end && unit.nodes <= FEW_NODES; i++)
    if (!nodes[i].nested) unit.nodes++, unit.ns += nodes[i].ns;
  bool is_short = unit.nodes <= FEW_NODES && unit.ns / 2 <= piece_ns;
  return is_short || !nodes[first].nested ? unit : (struct unit){.end = first + 1};
}

/* Ends a piece before the unit that would take it past either limit. A child graph's own node goes with its first. */
static void cut(struct graph *graph, int64_t piece_ns, size_t piece_nodes) {
  const struct outline *outline = &graph->outline;
  pieces_free(graph);
  graph->plans++;
  graph->planned_at = graph->launches;
  if (outline->count < 2 || !(graph->pieces = calloc(outline->count, sizeof *graph->pieces))) return;
  struct piece *piece = graph->pieces;
  for (size_t i = 0, nodes = 0; i < outline->count;) {
    struct unit unit = unit_at(outline->nodes, i, piece_ns);
    i = unit.end;
    if (!unit.nodes) continue;
    /* A trifle, such as an event's record, is no piece by itself. */
    bool is_full = piece->guess_ns + unit.ns > piece_ns && piece->guess_ns > piece_ns / 16;
    if (nodes && (nodes + unit.nodes > piece_nodes || is_full)) {
      piece[1].first = piece->end;
      piece++, nodes = 0;
    }
    piece->key = piece->key ?: new_graph_key();
    piece->end = unit.end;
    piece->guess_ns += unit.ns;
    nodes += unit.nodes;
  }
  graph->piece_count = piece - graph->pieces + 1;
  if (graph->piece_count == 1) pieces_free(graph);
}

void pieces_cut_finely(struct graph *graph) {
  size_t count = graph->outline.count;
  cut(graph, INT64_MAX, most(least(count / FEW_PIECES + 1, FEW_NODES), count / MOST_FIRST_PIECES + 1));
}

void pieces_cut(struct graph *graph, int64_t piece_ns) { cut(graph, piece_ns, SIZE_MAX); }

/* Takes from `clone`, which is one level of a clone of `whole`, the nodes that are outside `range`. */
static bool trim(const struct node *nodes, const struct part *whole, size_t *at, size_t level_end, void *clone,
                 const struct piece *range, struct part *kept) {
  while (*at < whole->count && whole->members[*at].index < level_end) {
    struct named member = whole->members[(*at)++];
    size_t end = member.index + nodes[member.index].nested + 1;
    void *child = NULL;
    if (graph_driver.find_in_clone(&member.handle, member.handle, clone)) return false;
    if (end <= range->first || member.index >= range->end) {
      if (graph_driver.destroy_node(member.handle)) return false;
      while (*at < whole->count && whole->members[*at].index < end) ++*at;
      continue;
    }
    kept->members[kept->count++] = member;
    if (nodes[member.index].nested &&
        (graph_driver.child(member.handle, &child) || !trim(nodes, whole, at, end, child, range, kept)))
      return false;
  }
  return true;
}

static bool instantiate(struct graph *graph, struct piece *piece, struct part *part) {
  void *exec = NULL;
  piece->graph = part->graph; /* an update names one of its nodes */
  part->graph = NULL;
  if (graph_driver.instantiate(&exec, piece->graph, graph->flags)) return false;
  piece->exec = exec;
  for (const struct named *member = part->members; member < part->members + part->count; member++) {
    struct node *node = &graph->outline.nodes[member->index];
    node->in_piece = member->handle;
    if (node->disabled && graph_driver.enable(exec, member->handle, false)) return false;
  }
  return true;
}

/* By halves, since to clone the whole graph for every piece would take a time that grows with their product. */
static bool build(struct graph *graph, const struct part *whole, struct piece *pieces, size_t count) {
  struct part part = {.members = calloc(whole->count, sizeof *part.members)};
  struct piece range = {.first = pieces[0].first, .end = pieces[count - 1].end};
  void *clone = NULL;
  if (part.members && !graph_driver.clone(&clone, whole->graph)) part.graph = clone;
  bool built = part.graph && trim(graph->outline.nodes, whole, &(size_t){0}, SIZE_MAX, clone, &range, &part) &&
               (count == 1 ? instantiate(graph, pieces, &part)
                           : build(graph, &part, pieces, count / 2) &&
                                 build(graph, &part, pieces + count / 2, count - count / 2));
  if (part.graph) graph_driver.destroy(part.graph);
  free(part.members);
  return built;
}

bool pieces_build(struct graph *graph) {
  const struct outline *outline = &graph->outline;
  struct part whole = {outline->copy, calloc(outline->count, sizeof *whole.members), outline->count};
  for (size_t i = 0; whole.members && i < whole.count; i++) whole.members[i] = (struct named){outline->nodes[i].own, i};
  size_t count = graph->piece_count, half = count / 2;
  graph->is_built = whole.members && build(graph, &whole, graph->pieces, half) &&
                    build(graph, &whole, graph->pieces + half, count - half);
  free(whole.members);
  return graph->is_built;
}

/* The driver lets those that are running finish. */
void pieces_unbuild(struct graph *graph) {
  for (size_t i = 0; i < graph->piece_count; i++) {
    struct piece *piece = &graph->pieces[i];
    if (piece->exec) graph_driver.destroy_exec(piece->exec);
    if (piece->graph) graph_driver.destroy(piece->graph);
    piece->exec = piece->graph = NULL;
  }
  graph->is_built = false;
}

void pieces_free(struct graph *graph) {
  pieces_unbuild(graph);
  free(graph->pieces);
  graph->pieces = NULL;
  graph->piece_count = 0;
}
