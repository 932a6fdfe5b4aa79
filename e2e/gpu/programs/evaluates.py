"""A trainer with one bubble an iteration."""

import itertools
import json
import signal
import sys
import time

import torch

import freeride

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
weights = torch.ones((4096, 4096) if torch.cuda.is_available() else (256, 256))
weights = weights.cuda() if torch.cuda.is_available() else weights
for iteration in itertools.count():
    loss = float(sum((weights @ weights)[0, 0] for _ in range(10)))
    with freeride.bubble("recv"):
        time.sleep(0.1)
    freeride.end_iteration()
    print(json.dumps({"iteration": iteration, "loss": loss}), flush=True)
