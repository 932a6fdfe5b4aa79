"""The hook in this process: what it patches, what it refuses, and that it gives everything back."""

import copy
import gc
import inspect
import pickle
import pydoc
import weakref
from types import FunctionType, SimpleNamespace

import pytest
import torch
from torch import distributed
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe, schedules

import freeride
from freeride import trainers
from freeride.signals import signals
from freeride.trainers import accumulation
from freeride.trainers.patches import Patches
from freeride.trainers.streams import OtherStreams


@pytest.fixture(autouse=True)
def one_rank(monkeypatch):
    monkeypatch.delenv("FREERIDE_SOCKET", raising=False)
    monkeypatch.setattr(trainers, "_refused", set())
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    trainers._remove_hook()
    signals.stop()
    distributed.destroy_process_group()


@pytest.fixture
def marks(monkeypatch):
    made = []
    monkeypatch.setattr(signals, "open", lambda kind, deferrable: made.append(kind))
    monkeypatch.setattr(signals, "close", lambda: made.append("close"))
    monkeypatch.setattr(signals, "end_iteration", lambda: made.append("end"))
    return made


def build(module=None):
    stage = PipelineStage(module or torch.nn.Linear(2, 2), 0, 1, torch.device("cpu"))
    return ScheduleGPipe(stage, 2, loss_fn=torch.nn.functional.mse_loss)


def train(schedule):
    return schedule.step(torch.ones(4, 2), target=torch.ones(4, 2))


def everything_patchable():
    owners = (distributed, schedules, schedules.PipelineScheduleSingle, ScheduleGPipe, torch.cuda)
    functions = [{k: v for k, v in vars(owner).items() if type(v) is FunctionType} for owner in owners]
    return functions, dict(inspect.getmodule(torch.optim.Optimizer)._global_optimizer_post_hooks)


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "freeride"]


def test_attaching_twice_is_harmless_and_detach_restores_everything():
    schedule = build()
    before, attributes = everything_patchable(), dict(vars(schedule))
    freeride.attach(schedule)
    hooked = everything_patchable()
    freeride.attach(schedule)
    assert before != hooked == everything_patchable()
    freeride.detach(schedule)
    freeride.detach(schedule)
    assert (everything_patchable(), vars(schedule)) == (before, attributes)


def test_the_hook_stays_until_the_last_schedule_is_detached(marks):
    first, second = build(), build()
    freeride.attach(first)
    freeride.attach(second)
    freeride.detach(first)
    train(first)
    assert marks == []
    train(second)
    assert marks == ["end"]


def test_detach_leaves_a_patch_that_someone_made_on_top_of_ours(marks):
    schedule, original = build(), distributed.barrier
    freeride.attach(schedule)
    train(schedule)
    ours = distributed.barrier
    distributed.barrier = theirs = lambda: ours()
    try:
        freeride.detach(schedule)
        assert distributed.barrier is theirs
        distributed.barrier()
        assert "collective" not in marks
    finally:
        distributed.barrier = original


def test_the_hook_does_not_keep_a_schedule_alive():
    schedule = build()
    freeride.attach(schedule)
    train(schedule)
    reference = weakref.ref(schedule)
    del schedule
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("unknown", [None, [], torch.nn.Linear(1, 1)])
def test_an_unknown_object_gets_one_warning(unknown, caplog):
    before = everything_patchable()
    freeride.attach(unknown)
    freeride.attach(unknown)
    freeride.detach(unknown)
    (warning,) = warnings(caplog)
    assert f"cannot hook {type(unknown).__name__}" in warning
    assert everything_patchable() == before


def test_a_torch_without_the_private_function_is_left_untouched(monkeypatch, caplog):
    monkeypatch.delattr(schedules, "_wait_batch_p2p")
    before = everything_patchable()
    freeride.attach(build())
    (warning,) = warnings(caplog)
    assert "_wait_batch_p2p" in warning
    assert everything_patchable() == before


def test_a_torch_whose_private_state_has_changed_trains_on(monkeypatch, caplog):
    schedule = build()
    expected, before = train(schedule), everything_patchable()
    freeride.attach(schedule)
    monkeypatch.delattr(schedules, "Schedule1F1B")
    assert torch.equal(train(schedule), expected)
    freeride.attach(schedule)
    assert torch.equal(train(schedule), expected)
    assert len(warnings(caplog)) == 1
    assert everything_patchable() == before


def test_a_schedule_that_waits_in_its_own_way_is_reported(caplog):
    class Custom(ScheduleGPipe):
        def step(self):
            return "trained"

    schedule = Custom(build()._stage, 2)
    schedule._stage.num_stages = 2
    freeride.attach(schedule)
    assert [schedule.step(), schedule.step()] == ["trained"] * 2
    (warning,) = warnings(caplog)
    assert "the waits of Custom do not pass through" in warning


def test_a_trainers_own_error_reaches_it_and_leaves_no_wait_open(marks):
    schedule = build()
    freeride.attach(schedule)
    train(schedule)
    with pytest.raises(TypeError):
        distributed.all_reduce("no tensor")
    assert marks == ["end", "collective", "close"]


def test_only_small_blocking_collectives_between_steps_are_bubbles(marks):
    class Parallel(torch.nn.Linear):
        def forward(self, hidden):
            distributed.all_reduce(torch.ones(1))
            return super().forward(hidden)

    schedule = build(Parallel(2, 2))
    freeride.attach(schedule)
    train(schedule)
    distributed.all_reduce(torch.ones(1 << 20))
    distributed.all_reduce(torch.ones(1), async_op=True).wait()
    assert marks == ["end"]
    distributed.all_reduce(tensor=torch.ones(1))
    assert marks == ["end", "collective", "close"]


def test_an_iteration_lasts_until_the_optimizer_steps_but_not_for_ever(marks):
    module = torch.nn.Linear(2, 2)
    schedule = build(module)
    freeride.attach(schedule)
    optimizer = torch.optim.SGD(module.parameters())
    for _ in range(2):
        for _ in range(3):
            train(schedule)
        optimizer.step()
    assert marks == ["end"] * 2
    for _ in range(accumulation.MAX_STEPS + 1):
        train(schedule)
    assert marks == ["end"] * 4


def test_a_wait_is_no_bubble_while_another_stream_has_work(marks):
    def stream(stream_id, idle):
        return SimpleNamespace(stream_id=stream_id, query=lambda: idle)

    main = stream(0, idle=False)
    stand_in = SimpleNamespace(compiler=torch.compiler, cuda=type(torch)("cuda"))
    stand_in.cuda.set_stream = lambda stream: None
    stand_in.cuda.current_stream = lambda: main
    stand_in.cuda.is_current_stream_capturing = lambda: False
    schedule = build()
    freeride.attach(schedule)
    train(schedule)
    hook = trainers._hook
    hook._streams = OtherStreams(stand_in, Patches())

    for other, in_bubble in [(stream(3, idle=True), True), (stream(3, idle=False), False)]:
        stand_in.cuda.set_stream(other)
        stand_in.cuda.set_stream(main)
        assert hook.wait("recv", True, lambda: marks[-1] == "recv") is in_bubble
    assert marks == ["end", "recv", "close", "recv", "close"]


def test_whatever_is_wrapped_looks_pickles_and_copies_as_the_original_does():
    freeride.attach(build())
    made = trainers._hook.patches._made
    assert (distributed, "all_reduce") in made
    for original, ours in made.values():
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            assert getattr(ours, name) == getattr(original, name)
        assert inspect.signature(ours) == inspect.signature(original)
        assert pickle.loads(pickle.dumps(ours)) == ours
        assert b"freeride" not in pickle.dumps(ours), "the reader may have no SDK"
        assert copy.copy(ours) is copy.deepcopy(ours) is ours


@pytest.mark.parametrize(
    "look",
    [inspect.getfile, inspect.getsourcefile, inspect.getsource, inspect.isfunction, pydoc.render_doc],
)
def test_a_collective_is_inspected_as_the_original_is(look):
    before = look(distributed.all_reduce)
    freeride.attach(build())
    assert look(distributed.all_reduce) == before


def test_a_collective_can_be_pickled_whenever_it_was_looked_up():
    schedule, early = build(), distributed.all_reduce
    freeride.attach(schedule)
    late = distributed.all_reduce
    assert pickle.dumps(early)
    freeride.detach(schedule)
    assert pickle.loads(pickle.dumps(late)) is early


def test_a_tensor_subclass_still_recognises_a_collective():
    class Special(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function in {distributed.all_reduce}:
                return "its own way"
            return super().__torch_function__(function, types, args, kwargs)

    freeride.attach(build())
    assert distributed.all_reduce(torch.ones(1).as_subclass(Special)) == "its own way"


@pytest.mark.slow
def test_a_collective_compiles_to_the_same_graph():
    def reduced(tensor):
        distributed.all_reduce(doubled := tensor * 2)
        return doubled

    def graph():
        codes = []
        torch.compiler.reset()
        torch.compile(reduced, fullgraph=True, backend=lambda gm, _: codes.append(gm.code) or gm)(
            torch.ones(2)
        )
        return codes

    before = graph()
    freeride.attach(build())
    assert graph() == before
    assert "all_reduce" in before[0]
