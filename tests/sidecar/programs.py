"""Small real trainers and side tasks, as source text. Each takes a folder and writes its own timestamps."""

TRAINER = """
import sys, time, pathlib, freeride
folder, wait_seconds = pathlib.Path(sys.argv[1]), 0.08
with open(folder / "bubbles", "a", buffering=1) as log:
    while not (folder / "stop").exists():
        time.sleep(0.06)
        opened = time.monotonic_ns()
        with freeride.bubble("recv"):
            time.sleep(wait_seconds)
        print(opened, time.monotonic_ns(), file=log)
        freeride.end_iteration()
        if (folder / "do").exists():
            exec((folder / "do").read_text())
            (folder / "do").unlink()
"""

PLAIN = """
import sys, time
with open(sys.argv[1], "a", buffering=1) as log:
    while True:
        time.sleep(0.002)
        print(time.monotonic_ns(), file=log)
"""

BUSY = """
import sys, time
with open(sys.argv[1], "a", buffering=1) as log:
    while True:
        sum(range(50_000))
        print(time.process_time_ns(), file=log)
"""

STEPPING = """
import itertools, sys, time, freeride
with open(sys.argv[1], "a", buffering=1) as log:
    for _ in freeride.steps(itertools.count()):
        time.sleep(0.002)
        print(time.monotonic_ns(), file=log)
"""

COUNTING = """
import sys, time, freeride
total = 0
def load(path):
    global total
    total = int(path.read_text())
for number in freeride.steps(range(int(sys.argv[2])), lambda path: path.write_text(str(total)), load):
    time.sleep(0.002)
    total += number
    with open(sys.argv[1], "a") as log:
        print(number, file=log)
open(sys.argv[1] + ".total", "w").write(str(total))
"""
