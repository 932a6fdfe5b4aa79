"""A timeline in the Trace Event format, which Perfetto opens: a process for each device."""

import json
from collections.abc import Iterator

from freeride_cli.timeline.model import Lane, Timeline


def render(timeline: Timeline) -> str:
    start_ns = timeline.start_ns
    events = [event for pid, lane in enumerate(timeline.lanes, 1) for event in _events(lane, pid, start_ns)]
    return json.dumps({"traceEvents": events, "otherData": {"title": timeline.title}}) + "\n"


def _events(lane: Lane, pid: int, origin_ns: int) -> Iterator[dict[str, object]]:
    # Slices of one thread must not overlap in part, so each kind and each side task has its own.
    threads = [("training", lane.training()), ("bubbles", lane.of_kind("bubble"))]
    side = lane.of_kind("side")
    for name in sorted({span.name for span in side}):
        threads.append((f"side task {name}", [span for span in side if span.name == name]))
    yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": f"{lane.title} ({lane.device})"}}
    for number, (name, spans) in enumerate(threads):
        thread = {"pid": pid, "tid": 1000 * pid + number}
        yield {"ph": "M", **thread, "name": "thread_name", "args": {"name": name}}
        for span in spans:
            times = {"ts": (span.start_ns - origin_ns) / 1e3, "dur": (span.end_ns - span.start_ns) / 1e3}
            yield {"ph": "X", **thread, "cat": span.kind, "name": span.name, **times}
