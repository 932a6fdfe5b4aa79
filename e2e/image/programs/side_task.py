"""A chain of hashes, whose end shows whether any step was lost or done twice."""

import argparse
import hashlib
import json
import os
import sys
import time

import freeride

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=0, help="0: for ever")
parser.add_argument("--idle-at", type=int, help="get no further than this, unless resumed from a checkpoint")
parser.add_argument("--hang-at", type=int, help="never end this step")
parser.add_argument("--clock", action="store_true", help="log each step, and the CPU time so far")
parser.add_argument("--busy", action="store_true", help="compute in each step; sleep counts as no work")
parser.add_argument("--hang-on-save", action="store_true", help="never end a checkpoint")
parser.add_argument("--seed", help="where the chain begins; by default, at its index")
settings = parser.parse_args(sys.argv[1:] + os.environ.get("CHAIN_OPTIONS", "").split())


class Chain(freeride.SideTask):
    total_steps = settings.steps or None

    def create(self):
        self.index = os.environ.get("JOB_COMPLETION_INDEX", "0")
        self.digest, self.done, self.resumed_at = settings.seed or self.index, 0, None

    def step(self):
        while self.done == settings.hang_at:
            pass
        end = time.monotonic() + (0.02 if settings.clock else 0.005)
        while (left := end - time.monotonic()) > 0:
            if not settings.busy:
                time.sleep(left)
        if settings.clock:
            times = {"at": time.time(), "worked": time.process_time()}
            print(json.dumps(times | {"done": self.done, "digest": self.digest}))
        if self.done == settings.idle_at and self.resumed_at is None:
            return True
        self.digest, self.done = hashlib.sha256(self.digest.encode()).hexdigest(), self.done + 1
        if self.done != settings.steps:
            return True
        print(json.dumps({"index": int(self.index), "digest": self.digest, "resumed_at": self.resumed_at}))
        return False

    def save(self, path):
        while settings.hang_on_save:
            time.sleep(1)
        path.write_text(json.dumps([self.digest, self.done]))

    def load(self, path):
        self.digest, self.done = json.loads(path.read_text())
        self.resumed_at = self.done


freeride.run(Chain())
