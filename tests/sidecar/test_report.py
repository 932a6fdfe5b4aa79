"""What a task's snapshot says of its gate."""

import os

from freeride_api.states import Gate
from tests.sidecar.simulated import NO_PID, Gpu


def test_a_process_that_has_left_its_gate_to_exit_does_not_pass_for_one_without_a_gate(tmp_path):
    gpu, worker, stranger = Gpu(tmp_path, 0.01), NO_PID + 10, NO_PID + 11
    group, suspension = gpu.groups[Gate.LAUNCH], gpu.harvester.tasks[Gate.LAUNCH].suspension

    def reported():
        gpu.read()
        task = next(each for each in gpu.harvester.snapshot().tasks if each.owner is Gate.LAUNCH)
        return task.gate, "did not load" in task.message

    group.members |= {worker}
    for descriptor in suspension.gates.connect("worker", Gate.LAUNCH, worker):
        os.close(descriptor)
    assert reported() == (Gate.LAUNCH, False)
    suspension.disconnect("worker")
    assert reported() == (Gate.LAUNCH, False)
    assert suspension.stops_late  # nothing holds what it may yet launch
    group.members |= {stranger}
    assert reported() == (Gate.FREEZER, True)
    gpu.close()
