"""A filter that a loop prints to gets every row that the checkpoint counts."""

import gzip

from tests.sidecar.rig import open_rig
from tests.sidecar.test_grace import evict

ROWS = """
import freeride, itertools
for number in freeride.steps(itertools.count(), resume=True):
    print(number)
    if number == 20:
        open("ready", "w")
"""


def test_a_filter_that_handles_sigterm_is_left_to_finish(tmp_path):
    with open_rig(tmp_path) as rig:
        rig.train()
        line = "FIT | cat | gzip >> rows.gz && : >published"
        last = evict(rig, tmp_path, line, ROWS, environment={"FREERIDE_CHECKPOINT_DIR": "ck"})
    rows = gzip.decompress((tmp_path / "rows.gz").read_bytes()).split()
    assert last.checkpointed_steps > 20
    assert list(map(int, rows)) == list(range(last.checkpointed_steps))
