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
from torch._dynamo.utils import counters
from torch.distributed import _functional_collectives as functional
from torch.distributed import all_reduce, barrier
from torch.distributed._functional_collectives import wait_tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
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
    monkeypatch.setattr(signals, "open", lambda kind, *_: made.append(kind))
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
    wait = torch.ops._c10d_functional.wait_tensor
    functions += [dict(vars(distributed.ProcessGroup)), type(wait._op), type(wait.default._op)]
    functions.append([type(each) for each in vars(distributed.ProcessGroup).values()])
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
    schedule, group = build(), distributed.ProcessGroup
    original = vars(group)["barrier"]
    freeride.attach(schedule)
    train(schedule)
    ours = vars(group)["barrier"]
    group.barrier = theirs = lambda *args, **kwargs: ours(*args, **kwargs)
    try:
        freeride.detach(schedule)
        assert group.barrier is theirs
        distributed.barrier()
        assert "collective" not in marks
    finally:
        group.barrier = original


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
    with pytest.raises(RuntimeError, match="invalid root rank"):
        distributed.broadcast(torch.ones(1), group_src=5)
    assert marks == ["end", "collective", "close"]


def test_what_a_signal_handler_raises_during_a_deferral_passes_through_the_hook(marks, monkeypatch, caplog):
    def interrupted(*_):
        raise TimeoutError

    schedule = build()
    freeride.attach(schedule)
    train(schedule)
    receive = SimpleNamespace(op=distributed.irecv, peer=0, tensor=torch.ones(1))
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(signals, "open", interrupted)
        trainers._hook.compute(schedules._batch_p2p, [receive])
    distributed.barrier()
    assert (marks, warnings(caplog)) == (["end", "collective", "close"], [])


@pytest.mark.parametrize(("async_op", "expected"), [(False, ["collective", "close"]), (True, [])])
def test_an_older_torchs_collectives_are_seen_though_their_options_do_not_tell(marks, async_op, expected):
    schedule = build()
    freeride.attach(schedule)
    train(schedule)
    old = {"__name__": distributed.all_reduce.__module__}
    exec("def all_reduce(group, tensor, async_op): group.allreduce([tensor]).wait()", old)
    old["all_reduce"](distributed.group.WORLD, torch.ones(1), async_op)
    distributed.group.WORLD.allreduce([torch.ones(1)]).wait()
    assert marks == ["end", *expected]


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


class Gpu:
    """Stands for torch.cuda's streams."""

    def __init__(self, hook):
        self.main = self.current = SimpleNamespace(stream_id=0, query=lambda: False)
        self.cuda = type(torch)("cuda")
        self.cuda.set_stream = lambda stream: setattr(self, "current", stream)
        self.cuda.current_stream = lambda: self.current
        self.cuda.is_current_stream_capturing = lambda: False
        hook._streams = OtherStreams(SimpleNamespace(compiler=torch.compiler, cuda=self.cuda), Patches())

    def use(self, stream):
        self.cuda.set_stream(stream)
        self.cuda.set_stream(self.main)


def test_a_wait_is_no_bubble_while_another_stream_has_work(marks):
    schedule = build()
    freeride.attach(schedule)
    gpu = Gpu(trainers._hook)
    train(schedule)
    for idle in (True, False):
        gpu.use(SimpleNamespace(stream_id=3, query=lambda idle=idle: idle))
        assert trainers._hook.wait("recv", True, 0, lambda: marks[-1] == "recv") is idle
    assert marks == ["end", "recv", "close", "recv", "close"]


def test_a_collective_on_another_stream_is_no_wait(marks):
    schedule = build()
    freeride.attach(schedule)
    gpu = Gpu(trainers._hook)
    train(schedule)
    gpu.cuda.set_stream(SimpleNamespace(stream_id=3, query=lambda: True))
    distributed.all_reduce(torch.ones(1))
    assert marks == ["end"]


def test_fsdps_collectives_are_no_waits_and_its_streams_hide_none(marks):
    module = fully_shard(torch.nn.Linear(2, 2), mesh=init_device_mesh("cpu", (1,)))
    schedule = build(module)
    freeride.attach(schedule)
    gpu = Gpu(trainers._hook)
    train(schedule)
    gathering = module._get_fsdp_state()._comm_ctx.all_gather_stream
    gathering.stream_id, gathering.query = 3, lambda: False
    gpu.use(gathering)
    train(schedule)
    assert marks == ["end", "end"]
    assert trainers._hook.wait("recv", True, 0, lambda: marks[-1] == "recv")


def test_a_wrapped_function_looks_pickles_and_copies_as_the_original_does():
    freeride.attach(build())
    made = trainers._hook.patches._made
    functions = [(original, ours) for original, ours in made.values() if type(original) is FunctionType]
    assert functions
    for original, ours in functions:
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            assert getattr(ours, name) == getattr(original, name)
        assert inspect.signature(ours) == inspect.signature(original)
        assert pickle.loads(pickle.dumps(ours)) == ours
        assert b"freeride" not in pickle.dumps(ours), "the reader may have no SDK"
        assert copy.copy(ours) is copy.deepcopy(ours) is ours


def test_a_function_that_another_module_defines_is_inspected_and_pickled_as_the_original_is():
    looks = (inspect.getfile, inspect.getsource, inspect.isfunction, pydoc.render_doc, hash)
    owner = type(torch)("owner")
    owner.copy = copy.copy
    Patches().wrap(owner, "copy", lambda original, value: original(value))
    assert owner.copy is not copy.copy
    assert [look(owner.copy) for look in looks] == [look(copy.copy) for look in looks]
    assert pickle.loads(pickle.dumps(owner.copy)) is copy.copy


def test_torchs_collectives_stay_the_objects_that_they_were():
    def looked_up():
        wait = torch.ops._c10d_functional.wait_tensor
        return distributed.all_reduce, functional.wait_tensor, hash(wait), hash(wait.default)

    before = looked_up()
    freeride.attach(build())
    assert looked_up() == before


@pytest.mark.parametrize(
    "collective",
    [
        lambda: all_reduce(torch.ones(1)),
        barrier,
        lambda: distributed.all_gather([torch.ones(1)], torch.ones(1)),
        lambda: distributed.all_gather_into_tensor(torch.ones(1), torch.ones(1)),
        lambda: distributed.broadcast(torch.ones(1), 0),
        lambda: distributed.reduce(torch.ones(1), 0),
        lambda: functional.all_reduce(torch.ones(1), "sum", distributed.group.WORLD).item(),
        lambda: functional.all_reduce(torch.ones(1), "sum", distributed.group.WORLD).wait(),
    ],
)
def test_a_collective_is_seen_however_it_was_imported_and_only_while_attached(marks, collective):
    schedule = build()
    expected = collective()
    freeride.attach(schedule)
    train(schedule)
    assert collective() == expected
    freeride.detach(schedule)
    collective()
    assert marks == ["end", "collective", "close"]


def test_a_functional_collective_is_a_wait_once_it_is_awaited_and_only_if_small(marks):
    schedule = build()
    freeride.attach(schedule)
    train(schedule)
    wait_tensor(functional.all_reduce(torch.ones(1 << 20), "sum", distributed.group.WORLD))
    small = functional.all_reduce(torch.ones(1), "sum", distributed.group.WORLD)
    assert marks == ["end"]
    assert wait_tensor(small) == 1
    assert marks[:3] == ["end", "collective", "close"]


def test_a_process_group_written_in_python_works_as_before():
    class Own(distributed.ProcessGroup):
        pass

    group, tensor = Own(0, 1), torch.ones(1)
    with pytest.raises(RuntimeError) as unhooked:
        group.allreduce([tensor])
    schedule = build()
    freeride.attach(schedule)
    train(schedule)
    with pytest.raises(RuntimeError) as hooked:
        group.allreduce([tensor])
    assert repr(hooked.value) == repr(unhooked.value)


def test_a_tensor_subclass_still_recognises_a_collective():
    class Special(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function in {distributed.all_reduce}:
                return "its own way"
            return super().__torch_function__(function, types, args, kwargs)

    freeride.attach(build())
    assert distributed.all_reduce(torch.ones(1).as_subclass(Special)) == "its own way"


def reduced(tensor):
    all_reduce(doubled := tensor * 2)
    return functional.all_reduce(doubled, "sum", distributed.group.WORLD) + 1


def reduced_around_a_graph_break(tensor):
    doubled = tensor * 2
    distributed.barrier()
    distributed.all_reduce(doubled, async_op=True).wait()
    return doubled + 1


@pytest.mark.slow
@pytest.mark.parametrize("function", [reduced, reduced_around_a_graph_break])
def test_torch_compile_makes_the_same_graphs_and_no_more(function, marks):
    def compile_anew():
        torch.compiler.reset()
        counters.clear()
        graphs.clear()
        return torch.compile(function, backend=lambda gm, _: graphs.append(gm.code) or gm)

    def outcome(compiled):
        result = compiled(torch.ones(2)).tolist()
        return result, list(graphs), dict(counters["frames"]), sum(counters["graph_break"].values())

    graphs, schedule = [], build()
    compiled = compile_anew()
    before = outcome(compiled)
    freeride.attach(schedule)
    train(schedule)
    assert outcome(compiled) == before
    compiled = compile_anew()
    assert outcome(compiled) == before
    assert "collective" in marks
    freeride.detach(schedule)
    assert outcome(compiled) == before
