"""Graphs that the launch gate runs in pieces."""

import random
import statistics
import subprocess
from itertools import pairwise

import pytest

from freeride.pages import ReportWord, Unsplit
from tests.gate import gpu
from tests.gate.keeper import MS


def labels(work):
    return [int(each.kind.removeprefix("node:")) for each in work if each.kind.startswith("node:")]


def launches(work):
    """The nodes of each launch that reached the driver."""
    found = []
    for each in work:
        if each.kind == "graph":
            found.append([])
        elif each.kind.startswith("node:"):
            found[-1].append(each)
    return found


def length_ns(nodes):
    return sum(each.end_ns - each.start_ns for each in nodes)


def run(rig, statements):
    rig.keeper.grant(60_000)
    assert rig.start(statements).wait() == 0
    return rig.work()


def run_without_the_gate(rig, libraries, statements):
    log = rig.folder / "alone"
    subprocess.run(gpu.program(statements), env=gpu.environment(libraries, log, gated=False), check=True)
    return gpu.work_in(log)


def test_a_graph_of_500_ms_runs_in_short_bubbles_from_its_first_launch(rig):
    process = rig.start(
        "graph = Graph([1000] * 500); executable = graph.instantiate(); cuda.cuGraphDestroy(graph.handle)\n"
        "replay(executable, 2)"
    )
    deadlines_ns = rig.bubbles_until_the_end(process, 40)
    work = rig.work()
    assert labels(work) == [*range(500)] * 2
    assert max(map(length_ns, launches(work))) <= 8 * MS
    late_ns = [
        max((each.end_ns for each in work if each.submitted_ns < deadline_ns), default=0) - deadline_ns
        for deadline_ns in deadlines_ns[len(deadlines_ns) * 2 // 3 :]
    ]
    # The median, because the system may hold a thread up between the gate and the driver.
    assert statistics.median(late_ns) <= 0


def test_pieces_follow_the_lengths_of_the_nodes_in_child_graphs_too(rig):
    lengths = "[20] * 200 + [Graph([3000] * 4 + [Graph([20] * 100, 2000)], 1000)] + [20] * 100"
    found = launches(run(rig, f"replay(Graph({lengths}).instantiate(), 24)"))
    last = found[max(i for i, nodes in enumerate(found) if nodes[0].kind == "node:0") :]
    expected = [*range(200), *range(1000, 1004), *range(2000, 2100), *range(201, 301)]
    assert labels(node for nodes in last for node in nodes) == expected
    assert max(map(length_ns, last)) < 4.5 * MS
    assert len(last) <= 30


def test_a_short_graph_runs_whole_once_it_has_been_timed(rig):
    assert len(launches(run(rig, "replay(Graph([10] * 20).instantiate(), 40)"))[-1]) == 20


@pytest.mark.parametrize("seed", range(2))
def test_every_node_runs_once_and_after_all_that_it_depends_on(rig, seed):
    draw = random.Random(seed)
    order = draw.sample(range(150), 150)  # so that a node may depend on one that was added later
    edges = {(order[draw.randrange(i)], order[i]) for i in range(1, 150) for _ in range(draw.randrange(4))}
    lengths = [draw.choice([5, 50, 50, 700]) for _ in order]
    work = run(
        rig,
        f"graph = Graph()\nfor each in enumerate({lengths}): graph.add(*each)\n"
        f"for a, b in {sorted(edges)}: cuda.stand_in_add_edge(graph.nodes[a], graph.nodes[b])\n"
        "replay(graph.instantiate(), 4)",
    )
    assert len(launches(work)) > 40
    for first in range(0, 600, 150):
        ran = labels(work)[first : first + 150]
        assert sorted(ran) == [*range(150)]
        assert all(ran.index(a) < ran.index(b) for a, b in edges)


_UPDATES = {
    "a kernel": "set_kernel(graph.nodes[7], 70)",
    "a kernel in a child graph": "set_kernel(nested(graph.nodes[12])[3], 70)",
    "a disabled node": "enable(graph.nodes[7], 0); replay(executable, 2); enable(graph.nodes[8], 0); "
    "enable(graph.nodes[7], 1)",
    "a child graph": "set_child(graph.nodes[12], Graph([600] * 6, 300))",
    "a short child graph": "set_child(graph.nodes[13], Graph([5] * 2, 300))",
    "another graph": "update(make(500))",
    "the same graph": "enable(graph.nodes[2], 0)\n"
    "cuda.cuGraphKernelNodeSetParams_v2(graph.nodes[3], (ctypes.c_int64 * 2)(70, 400))\n"
    "update(graph); replay(executable); set_kernel(graph.nodes[4], 80)",
    "only the graph": "cuda.cuGraphKernelNodeSetParams_v2(graph.nodes[3], (ctypes.c_int64 * 2)(70, 400))",
}
_UNFOLLOWED_UPDATES = {
    "a kernel after another graph": "update(make(500)); set_kernel(graph.nodes[7], 70)",
    "another graph after a disabled node": "enable(graph.nodes[7], 0); update(make(500))",
}
_UPDATER = """
def make(first):
    return Graph([400] * 12 + [Graph([600] * 6, first + 100), Graph([5] * 2, first + 200)], first)
def succeed(result): assert result == 0
def set_kernel(node, label):
    succeed(cuda.cuGraphExecKernelNodeSetParams_v2(executable, node, (ctypes.c_int64 * 2)(label, 400)))
def set_child(node, child): succeed(cuda.cuGraphExecChildGraphNodeSetParams(executable, node, child.handle))
def enable(node, enabled): succeed(cuda.cuGraphNodeSetEnabled(executable, node, enabled))
def update(other): succeed(cuda.cuGraphExecUpdate_v2(executable, other.handle, None))
def nested(node):
    child, nodes = c_void_p(), (c_void_p * 6)()
    cuda.cuGraphChildGraphNodeGetGraph(node, byref(child))
    cuda.cuGraphGetNodes(child, nodes, byref(c_size_t(6)))
    return [c_void_p(each) for each in nodes]
for before in (0, 1, 4):  # the pieces are yet to be made, are about to be made anew, or stay
    graph = make(0); executable = graph.instantiate()
    if before == 4:  # a graph's first update has it cut afresh
        replay(executable); set_kernel(graph.nodes[0], 0)
    replay(executable, before)
    exec({update!r})
    replay(executable, 3)
"""


@pytest.mark.parametrize("name", _UPDATES | _UNFOLLOWED_UPDATES)
def test_an_update_has_the_effect_that_it_has_without_the_gate(rig, libraries, name):
    statements = _UPDATER.format(update=(_UPDATES | _UNFOLLOWED_UPDATES)[name])
    work = run(rig, statements)
    assert labels(work) == labels(run_without_the_gate(rig, libraries, statements))
    ran_whole = len(launches(work)[-1]) >= 19
    assert ran_whole == (name in _UNFOLLOWED_UPDATES)
    assert rig.keeper.report(ReportWord.UNSPLIT) == Unsplit.UNFOLLOWED_UPDATE * ran_whole


_GROWER = """
graph = Graph([{short}] * 40); executable = graph.instantiate()
def update(length): cuda.cuGraphExecUpdate_v2(executable, Graph([length] * 40, length).handle, None)
def enable(enabled): [cuda.cuGraphNodeSetEnabled(executable, node, enabled) for node in graph.nodes[1:]]
"""


@pytest.mark.parametrize(
    ("short", "statements"),
    [
        (5, "replay(executable, 40); update(500)"),
        (5, "replay(executable); update(5); replay(executable, 40); update(500)"),
        (500, "enable(0); replay(executable, 40); enable(1)"),
    ],
)
def test_a_short_graph_that_an_update_makes_long_never_runs_whole(rig, short, statements):
    found = launches(run(rig, f"{_GROWER.format(short=short)}{statements}; replay(executable, 6)"))
    assert max(map(length_ns, found)) < 5 * MS
    assert sum(map(length_ns, found)) >= 6 * 20 * MS


def test_a_graph_that_is_updated_for_every_launch_is_soon_cut_once_it_has_grown(rig):
    steps = "for length in [15] * 100 + [1000] * 20: update(length); replay(executable)"
    found = launches(run(rig, _GROWER.format(short=15) + steps))
    assert sum(length_ns(nodes) >= 40 * MS for nodes in found) <= 12
    assert length_ns(found[-1]) < 40 * MS


def test_a_graph_whose_short_children_are_replaced_for_every_launch_keeps_its_pieces(rig):
    """XLA holds each call of a library in a child graph, and replaces that whenever its buffers move."""
    work = run(
        rig,
        "children = [Graph([100, 170, 100], 100 + 3 * each) for each in range(20)]\n"
        "graph = Graph(children); executable = graph.instantiate()\n"
        "for _ in range(30):\n"
        "    for node, child in zip(graph.nodes, children):\n"
        "        assert cuda.cuGraphExecChildGraphNodeSetParams(executable, node, child.handle) == 0\n"
        "    replay(executable)",
    )
    assert labels(work) == [*range(100, 160)] * 30
    assert max(map(length_ns, launches(work))) < 3 * MS


def test_a_graph_that_another_thread_destroys_in_mid_launch_runs_to_its_end(rig):
    work = run(
        rig,
        "executable = Graph([1000] * 100).instantiate()\n"
        "thread = threading.Thread(target=replay, args=[executable]); thread.start()\n"
        "while 'node:' not in open(os.environ['GPU_LOG']).read(): time.sleep(0.001)\n"
        "assert cuda.cuGraphExecDestroy(executable) == 0; thread.join()",
    )
    assert labels(work) == [*range(100)]


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("graph.add(10, 0, graph.nodes[-1:], kind=10)", Unsplit.OWNS_MEMORY),
        ("graph.add(10, 0, graph.nodes[-1:], kind=13)", Unsplit.HAS_CONDITIONS),
        ("graph.add(10, 0, graph.nodes[-1:], kind=12)", Unsplit.WAITS_OUTSIDE),
        ("Graph([1]).instantiate(flags=4)", Unsplit.ON_DEVICE),
        ("driver_variable('instantiations_left').value = 4", Unsplit.DRIVER_REFUSED),
    ],
)
def test_a_graph_that_cannot_be_cut_runs_whole_and_the_gate_says_why(rig, statement, reason):
    work = run(rig, f"graph = Graph([1000] * 10); {statement}; replay(graph.instantiate(), 4)")
    assert [labels(nodes)[:10] for nodes in launches(work)] == [[*range(10)]] * 4
    assert rig.keeper.report(ReportWord.UNSPLIT) == reason


@pytest.mark.parametrize("first_streams", [[], [8]])
def test_launches_of_one_graph_on_two_streams_never_overlap(rig, first_streams):
    work = run(
        rig,
        "executable = Graph([1000] * 6).instantiate()\n"
        f"for stream in {first_streams} * 5 + [8, 9] * 4: cuda.cuGraphLaunch(executable, c_void_p(stream))",
    )
    nodes = [node for nodes in launches(work) for node in nodes]
    assert len(launches(work)[-1]) < 6
    assert all(earlier.end_ns <= later.start_ns for earlier, later in pairwise(nodes))


def test_another_thread_launches_between_graphs_on_their_stream_and_between_pieces_on_another(rig):
    work = run(
        rig,
        "executable, done = Graph([1000] * 30).instantiate(), threading.Event()\n"
        "def keep_replaying():\n"
        "    while not done.is_set(): cuda.cuGraphLaunch(executable, c_void_p(8))\n"
        "thread = threading.Thread(target=keep_replaying); thread.start()\n"
        "for _ in range(6): time.sleep(0.01); launch(20, stream=8)\n"
        "for _ in range(6): time.sleep(0.01); launch(30, stream=9)\n"
        "done.set(); thread.join()",
    )
    nodes_before = {20_000: set(), 30_000: set()}
    for i, each in enumerate(work):
        if each.kind == "kernel":
            nodes_before[length_ns([each])].add(len(labels(work[:i])) % 30)
    assert nodes_before[20_000] == {0}
    assert nodes_before[30_000] != {0}


def test_nothing_is_left_of_a_graph_that_is_destroyed(rig):
    run(
        rig,
        "graph = Graph([500] * 100); executable = graph.instantiate(); replay(executable, 3)\n"
        "assert driver_variable('graphs').value > 20\n"
        "cuda.cuGraphDestroy(graph.handle); cuda.cuGraphExecDestroy(executable)\n"
        "assert driver_variable('graphs').value == 0",
    )
