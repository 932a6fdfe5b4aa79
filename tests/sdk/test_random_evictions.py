"""Evicted and killed at random moments, a task gives the result of an undisturbed run, bit for bit."""

import random
import signal

import pytest

from tests.sdk.restarts import Task

TRAINING = """
import random, sys, numpy, torch, freeride, disturbance
from torch.utils.data import DataLoader

class Augmented:
    def __len__(self):
        return 22
    def __getitem__(self, index):
        return torch.rand(4) * index + random.random() + numpy.random.rand()

torch.manual_seed(0), random.seed(0), numpy.random.seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
loader = DataLoader(Augmented(), batch_size=4, shuffle=True, num_workers=2, persistent_workers=PERSISTENT)
save, load = lambda path: torch.save(model.state_dict(), path), lambda p: model.load_state_dict(torch.load(p))

def learn(batch):
    model.zero_grad()
    (model(batch) - batch.sum(1, keepdim=True)).abs().mean().backward()
    for weights in model.parameters():
        weights.data -= 0.01 * weights.grad

LOOP
open("result", "w").write(repr([weights.tolist() for weights in model.parameters()]))
"""
ONE_LOOP = "for batch in freeride.steps(loader, save, load, epochs=3): learn(batch)"
LOOP_PER_EPOCH = "for epoch in range(3):\n    for batch in freeride.steps(loader, save, load): learn(batch)"

INFERENCE = """
import csv, random, freeride, disturbance
random.seed(0)
with freeride.output("result", newline="") as out:
    rows = csv.writer(out)
    rows.writerow(["prompt", "sample"])
    for prompt in freeride.steps((f"prompt {number}" for number in range(20)), resume=True):
        rows.writerow([prompt, str(random.random()) * random.randrange(600)])
"""

TRIAL = """
import random, sys, freeride, disturbance
random.seed(0)
state = [0.0]
save, load = lambda path: path.write_text(repr(state[0])), lambda p: state.insert(0, float(p.read_text()))
for _ in freeride.steps(range(6), save, load):
    state[0] += int(sys.argv[1]) * random.random()
print(state[0], file=open(f"trial-{sys.argv[1]}", "w"))
"""

TASKS = {
    "training": ("task.py", TRAINING.replace("LOOP", ONE_LOOP).replace("PERSISTENT", "False")),
    "epoch by epoch": ("task.py", TRAINING.replace("LOOP", LOOP_PER_EPOCH).replace("PERSISTENT", "True")),
    "inference": ("python task.py", INFERENCE),
    "trials": ("for rate in 1 10 100; do python task.py $rate; done; cat trial-* > result", TRIAL),
}
CASES = [
    pytest.param(kind, seed, marks=[pytest.mark.slow] if seed or kind == "epoch by epoch" else [])
    for kind in TASKS
    for seed in range(10)
]


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_the_result_is_that_of_an_undisturbed_run(kind, seed, tmp_path, request):
    command, source = TASKS[kind]
    server = request.getfixturevalue("torch_server") if "torch" in source else None
    undisturbed, task = (Task(tmp_path / name, server).write("task.py", source) for name in "ab")
    undisturbed.complete(command, signal=signal.SIGTERM, FREERIDE_CHECKPOINT_INTERVAL="0")
    calls = -int(undisturbed.read("disturbance.txt").split()[1])

    chance, logs = random.Random(f"{kind} {seed}"), []
    # Every early moment may fall in the start-up, which would prove nothing.
    while len(logs) < 8 or (len(logs) < 60 and "resuming after step" not in "".join(logs)):
        number = chance.choice([signal.SIGTERM, signal.SIGKILL])
        interval = chance.choice(["0", "300"]) if number == signal.SIGTERM else "0"
        moment = chance.randint(1, calls // (2 if interval == "0" else 4))
        ended = task.run(command, number, moment, FREERIDE_CHECKPOINT_INTERVAL=interval)
        logs.append(ended.log)
        assert ended.status in (0, 75, 128 + number, -number), ended.log
        if ended.status == 0:  # and the next start is a new run
            assert task.read("result") == undisturbed.read("result")
    logs.append(task.complete(command))
    assert task.read("result") == undisturbed.read("result")
    assert "resuming after step" in "".join(logs)
    assert "will differ" not in "".join(logs)
