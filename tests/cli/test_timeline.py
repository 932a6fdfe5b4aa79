import html
import json
import re
import shlex
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from freeride_cli.timeline import page, trace
from freeride_cli.timeline.model import Lane, Timeline
from freeride_cli.timeline.recorder import Recorder
from freeride_sidecar.model import Span

MS = 1_000_000
MARKUP = '</script><!--<b id="injected">{data} & é'
CHROMIUM = shutil.which("chromium")
in_a_browser = pytest.mark.skipif(not CHROMIUM, reason="needs Debian's chromium package")

TRAINER = """
import pathlib, sys, time, freeride
left = 40  # iterations after the side task's first steps, of which the last second's may be missing
while left:
    time.sleep(0.02)
    with freeride.bubble("recv"):
        time.sleep(0.06)
    freeride.end_iteration()
    left -= pathlib.Path(sys.argv[1]).exists()
"""
SIDE_TASK = """
import itertools, pathlib, sys, time, freeride
for step in freeride.steps(itertools.count()):
    time.sleep(0.002)
    if step == 5:
        pathlib.Path(sys.argv[1]).touch()
"""


def lane(title="Stage 0", task="resnet", bubble="recv", iterations=100):
    """Iterations of 100 ms, at wall-clock times. The first 40 ms are a bubble, and 30 of those are used."""
    spans = []
    for start_ns in range(17 * 10**17, 17 * 10**17 + iterations * 100 * MS, 100 * MS):
        spans += [Span("GPU-a", "side", task, start_ns + 5 * MS, start_ns + 35 * MS)] if task else []
        spans += [Span("GPU-a", "bubble", bubble, start_ns, start_ns + 40 * MS)]
    return Lane(title, "GPU-a", spans)


def browse(tmp_path, timeline, script):
    """Opens the page, and returns what `script` returns there."""
    path = tmp_path / "timeline.html"
    probe = f"""<script>
        const texts = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
        document.body.dataset.result = JSON.stringify((() => {{ {script} }})());
    </script>"""
    path.write_text(page.render(timeline) + probe, encoding="utf-8")
    offline = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
    ]
    # Chromium's own sandbox does not start as root.
    options = ["--headless", "--no-sandbox", "--disable-dev-shm-usage", f"--user-data-dir={tmp_path}/profile"]
    result = subprocess.run(
        [CHROMIUM, *options, *offline, "--window-size=1200,600", "--dump-dom", path.as_uri()],
        capture_output=True,
        encoding="utf-8",
    )
    found = re.search('data-result="([^"]*)"', result.stdout)
    assert found, result.stderr
    return json.loads(html.unescape(found[1]))


@in_a_browser
def test_the_page_draws_each_lane_to_scale_and_zooms(tmp_path):
    script = """
        const boxes = () => document.querySelector(".bubble").getAttribute("d").split("Z").length - 1;
        const seen = { opening: boxes() };
        document.getElementById("all").click();
        Object.assign(seen, { all: boxes(), shares: texts(".shares"), titles: texts(".label b") });
        const drawing = document.querySelector(".lane"), box = drawing.getBoundingClientRect();
        const x = (ms) => box.left + (box.width * ms) / 9940;
        seen.painted = [5020, 5070].map((ms) => document.elementFromPoint(x(ms), box.top + 26).classList[0]);
        drawing.dispatchEvent(new PointerEvent("pointermove", { clientX: x(5020) }));
        seen.detail = texts("#detail")[0];
        document.getElementById("zoom-in").click();
        return { ...seen, zoomed: boxes(), fetched: performance.getEntriesByType("resource").length };
    """

    seen = browse(tmp_path, Timeline("gpt", [lane(), lane("Stage 1", task=None)]), script)

    assert seen == {
        "opening": 32,
        "all": 100,
        "zoomed": 50,
        "titles": ["Stage 0", "Stage 1"],
        "shares": ["40% bubbles, 75% of them used", "40% bubbles, 0% of them used"],
        "painted": ["side", "training"],
        "detail": "Stage 0: side task resnet, 30.0 ms in bubble recv, 40.0 ms",
        "fetched": 0,
    }


@in_a_browser
def test_names_stay_text(tmp_path):
    script = """
        const drawing = document.querySelector(".lane"), box = drawing.getBoundingClientRect();
        drawing.dispatchEvent(new PointerEvent("pointermove", { clientX: box.left + box.width / 2 }));
        return [texts("h1, #legend span:last-child, .label b, #detail"), texts("#injected")];
    """

    shown, injected = browse(tmp_path, Timeline(MARKUP, [lane(MARKUP, MARKUP, MARKUP, iterations=1)]), script)

    assert shown == [*[MARKUP] * 3, f"{MARKUP}: side task {MARKUP}, 30.0 ms in bubble {MARKUP}, 40.0 ms"]
    assert injected == []


@in_a_browser
def test_a_run_without_bubbles_says_so(tmp_path):
    assert browse(tmp_path, Timeline("gpt", []), 'return texts("#detail")') == ["No bubbles were seen."]


def test_the_trace_has_a_process_for_each_device_and_a_thread_for_each_kind_in_microseconds():
    events = json.loads(trace.render(Timeline("gpt", [lane(iterations=2), lane("Stage 1", None)])))[
        "traceEvents"
    ]

    processes = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    threads = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    slices = [each for each in events if each["ph"] == "X" and each["pid"] == 1]
    assert processes == {1: "Stage 0 (GPU-a)", 2: "Stage 1 (GPU-a)"}
    assert [(threads[each["tid"]], each["ts"], each["dur"]) for each in slices] == [
        ("training", 40_000, 60_000),
        ("bubbles", 0, 40_000),
        ("bubbles", 100_000, 40_000),
        ("side task resnet", 5_000, 30_000),
        ("side task resnet", 105_000, 30_000),
    ]


def test_the_recorder_keeps_what_the_sidecar_forgets_when_the_trainer_ends():
    spans = lane(iterations=2).spans
    held = list(spans)
    device = SimpleNamespace(id="GPU-a", stages=(0, 3))
    readings = threading.Semaphore(0)

    def read():
        reading = list(held)
        readings.release()
        return reading

    with Recorder(read) as recorder:
        readings.acquire()
        held[:] = spans[:1]

    assert recorder.timeline("run", [device]).lanes == [Lane("Stage 0,3", "GPU-a", spans)]


def test_a_local_run_writes_its_timeline(tmp_path):
    def command(program):
        return shlex.join([sys.executable, "-c", program, "stepped"])

    run = [sys.executable, "-m", "freeride_cli", "run", "--backend=cpu", "--max-slowdown-percent=100"]
    run += ["--train", command(TRAINER), "--side", command(SIDE_TASK), "--gpu-memory=128Mi"]

    subprocess.run([*run, "--timeline=run.html", "--trace=run.json"], cwd=tmp_path, check=True)

    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    kinds = {(each["cat"], each["name"]) for each in events if each["ph"] == "X"}
    assert kinds == {("training", "training"), ("bubble", "recv"), ("side", "side-0")}
    assert '"side-0"' in (tmp_path / "run.html").read_text()
