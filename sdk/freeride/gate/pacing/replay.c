/* Launches a graph, whole or in pieces, and cuts it anew as its nodes' lengths become known. */
#include "graphs.h"
#include "pacer.h"

/* The GPU loses some microseconds between two pieces, and the end of a bubble half a piece. */
static const int64_t PIECE_NS = MS;
/* Cutting takes the host a few milliseconds, which only a long graph repays if it is replaced as often as it runs. */
static const int64_t REBUILT_PIECE_NS = 8 * MS;
static const int64_t UNMEASURED_NODE_NS = 100 * US;
enum { MEASURING_LAUNCHES = 3, WATCHED_LAUNCHES = 32, FIRST_CALM_LAUNCHES = 8 };

/* Shares a piece's length, if it was measured, among its nodes, in the proportions that they had.
 * Returns what a cut could take from it: the length of all but the longest. */
static int64_t spread(struct node *nodes, const struct piece *piece, int64_t ns) {
  int64_t had_ns = 0, longest_ns = 0;
  for (struct node *node = nodes + piece->first; node < nodes + piece->end; node++)
    if (!node->nested) had_ns += node->ns = node->ns ?: UNMEASURED_NODE_NS;
  for (struct node *node = nodes + piece->first; ns && node < nodes + piece->end; node++)
    if (!node->nested) longest_ns = most(longest_ns, node->ns = most((double)node->ns * ns / had_ns, 1));
  return ns - longest_ns;
}

static int64_t piece_ns_for(const struct graph *graph) {
  bool often_rebuilt = graph->rebuilds > 2 && graph->rebuilds * 8 > graph->launches;
  return often_rebuilt ? most(least(REBUILT_PIECE_NS, grant_word(GRANT_LONGEST_NS) / 8), PIECE_NS) : PIECE_NS;
}

/* An update may make any node far longer, so the graph is measured afresh, in small pieces. That is too slow for one
 * that is updated all the time, so it takes an ever longer calm. Otherwise its next launches are only timed closely. */
void replay_after_update(struct graph *graph) {
  uint64_t calm = graph->launches - graph->updated_at;
  graph->updated_at = graph->launches;
  if (!calm || (graph->fresh_starts && calm >> least(graph->fresh_starts, 12) < FIRST_CALM_LAUNCHES)) return;
  graph->fresh_starts++;
  graph->plans = 0;
  if (!graph->unsplit) graph->key = new_graph_key();
  for (size_t i = 0; i < graph->outline.count; i++) graph->outline.nodes[i].ns = 0;
}

static bool is_updated(const struct graph *graph) {
  return graph->updated_at && graph->launches - graph->updated_at < WATCHED_LAUNCHES;
}

/* Looks ever more seldom after a cut, so that a graph whose length keeps changing is not cut for ever. */
static void review(struct graph *graph) {
  if (!graph->plans) return pieces_cut_finely(graph);
  uint64_t launches = graph->launches - graph->planned_at, period = 1ULL << least(graph->plans - 1, 12);
  if (launches % period || (!is_updated(graph) && launches > 16 * period && launches % (16 * period))) return;
  struct piece whole = {.end = graph->outline.count, .key = graph->key};
  struct piece *pieces = graph->pieces ?: &whole;
  size_t count = graph->piece_count ?: 1;
  int64_t piece_ns = piece_ns_for(graph), total_ns = 0;
  int64_t needed_ns = 0; /* a long node needs only one piece */
  bool too_coarse = false;
  for (struct piece *piece = pieces; piece < pieces + count; piece++) {
    int64_t ns = pacer_measured_ns(piece->key);
    if (!ns && (launches < MEASURING_LAUNCHES || piece == &whole)) return;
    too_coarse |= spread(graph->outline.nodes, piece, ns) > piece_ns && ns > piece_ns * 5 / 2;
    total_ns += ns = ns ?: piece->guess_ns ?: piece_ns;
    needed_ns += least(ns, piece_ns);
  }
  bool is_short = total_ns <= 2 * piece_ns, too_fine = (int64_t)count > 2 * (needed_ns / piece_ns + 1);
  if (is_short && count > 1) {
    pieces_cut(graph, INT64_MAX);
    graph->key = new_graph_key(); /* what it once took whole is out of date */
  } else if (too_coarse || too_fine) {
    pieces_cut(graph, piece_ns);
  }
}

static bool has_moved(const struct graph *graph, void *stream) {
  return graph->launches && (stream != graph->last_stream || stream == PER_THREAD_STREAM);
}

static void prepare(struct graph *graph) {
  int mode = RELAXED_CAPTURE; /* or this might break a capture that is under way on another stream */
  pacer_enter();
  pacing_driver.exchange_capture_mode(&mode);
  review(graph);
  if (graph->pieces && !graph->is_built && !pieces_build(graph)) graph_give_up(graph, DRIVER_REFUSED);
  void *event = NULL;
  if (!graph->ended && (graph->pieces || graph->roams) && !pacing_driver.create_event(&event, UNTIMED_EVENT))
    graph->ended = event;
  if (graph->pieces && !graph->ended) graph_give_up(graph, DRIVER_REFUSED);
  pacing_driver.exchange_capture_mode(&mode);
  pacer_leave();
}

static int launch_pieces(const struct graph *graph, const struct work *whole, driver_call *real, const uint64_t *x) {
  struct series series = {.stream = whole->stream};
  int result = 0;
  pacer_begin_series(&series);
  for (const struct piece *piece = graph->pieces; !result && piece < graph->pieces + graph->piece_count; piece++) {
    struct work work = *whole;
    work.family = work.key = piece->key;
    work.guess_ns = piece->guess_ns;
    result = pacer_submit(&work, real, (uint64_t[11]){(uint64_t)piece->exec, x[1]});
  }
  pacer_end_series(&series);
  return result;
}

static int launch_whole(const struct graph *graph, struct work *work, driver_call *real, const uint64_t *x) {
  work->family = work->key = graph->key;
  work->guess_ns = graph->guess_ns;
  bool is_new = graph->launches - graph->planned_at < MEASURING_LAUNCHES;
  for (size_t i = 0; is_new && i < graph->outline.count; i++) work->guess_ns += graph->outline.nodes[i].ns;
  if (graph->unsplit && (pacer_measured_ns(graph->key) ?: graph->guess_ns) > 4 * PIECE_NS)
    report_word(REPORT_UNSPLIT, graph->unsplit);
  return pacer_submit(work, real, x);
}

int replay(struct graph *graph, struct work *whole, driver_call *real, const uint64_t *x) {
  bool moved = has_moved(graph, whole->stream), is_at_home = whole->context == graph->context;
  graph->roams |= moved;
  whole->is_updated = is_updated(graph);
  if (!graph->unsplit && is_at_home) prepare(graph);
  /* Without an event, its last launch was whole, and the driver puts only another whole one behind that. */
  bool is_ordered = !moved || (graph->has_ended && !graph_driver.wait_event(whole->stream, graph->ended, 0));
  bool in_pieces = graph->is_built && is_ordered;
  int result = in_pieces ? launch_pieces(graph, whole, real, x) : launch_whole(graph, whole, real, x);
  if (result) return result;
  graph->has_ended = (in_pieces || graph->roams) && graph->ended && !pacing_driver.record(graph->ended, whole->stream);
  graph->last_stream = whole->stream;
  graph->launches++;
  return 0;
}
