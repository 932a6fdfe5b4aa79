"""A side task misbehaves, beside one that must not suffer for it."""

import signal

import pytest

from tests.faults import programs
from tests.waiting import until

slow = pytest.mark.slow
QUICKLY_NS = 300_000_000
PAUSE_TIMEOUT_NS = 500_000_000  # the default


@slow
def test_a_task_that_crashes_in_a_step_is_not_called_evicted(gpu):
    bystander = gpu.start().side(programs.COUNTING)
    side = gpu.side(programs.counting("if number == 150: os.kill(os.getpid(), signal.SIGKILL)"))
    side.await_end()
    with gpu.timing("task crashes: status says so"):
        assert side.await_verdict() is None
    assert bystander.alive
    gpu.check_recovery()


@slow
@pytest.mark.parametrize(
    ("hang", "settings"),
    [
        ("while number == 20: work()", {"gated": False}),
        ("if number == 20: time.sleep(600)", {"gated": False, "suspend_mode": "GPU"}),
        ("if number == 20: work(microseconds=600_000_000)", {}),
    ],
    ids=["endless step", "deadlock", "endless kernel"],
)
def test_a_task_that_hangs_is_evicted(gpu, hang, settings):
    side = gpu.start().side(programs.counting(hang), pause_timeout_ns=PAUSE_TIMEOUT_NS, **settings)
    until(lambda: len(side.numbers()) >= 20)
    with gpu.timing("task hangs: gone"):
        verdict = side.await_verdict()
    assert (verdict.reason, "500 ms" in verdict.message) == ("PauseTimeout", True)
    gpu.check_recovery()


@pytest.mark.parametrize("freezer", ["signals", pytest.param(1, marks=slow), pytest.param(2, marks=slow)])
def test_a_task_that_turns_into_a_daemon_and_ignores_signals_is_paused_and_ended(cpu, freezer):
    daemon = (
        "for number in (signal.SIGTERM, signal.SIGINT): signal.signal(number, lambda *_: None)\n"
        "if os.fork(): os._exit(0)\n"
        "os.setsid()\n"
        "if os.fork(): os._exit(0)\n"
        "os.fork()\n"
    )
    side = cpu.start().side(daemon + programs.PLAIN, freezer=freezer, checkpoint_window_ns=QUICKLY_NS)
    side.await_work(100)
    until(lambda: len(side.group.pids()) == 2)
    cpu.check_recovery()
    side.await_quiet()


@slow
@pytest.mark.parametrize("freezer", ["signals", 1, 2])
def test_a_task_that_keeps_moving_to_a_new_process_is_killed(cpu, freezer):
    hopping = "while True:\n    log.write('0\\n')\n    if os.fork(): os._exit(0)"
    side = cpu.start().side(hopping, freezer=freezer).await_work(50)
    cpu.forget(side)
    side.await_end()
    side.await_quiet()
    cpu.check_recovery()


@slow
def test_a_task_that_forks_workers_can_end_them_and_goes_on(cpu):
    workers = """if number == 5:
        import multiprocessing
        context = multiprocessing.get_context("fork")
        worker = context.Process(target=lambda: (log.write("5\\n"), time.sleep(600)))
        worker.start()
        while open(log.name).read().split()[-1] != "5": time.sleep(0.001)
        worker.terminate()
        worker.join()
        if not os.fork(): sys.exit()
        os.wait()"""
    side = cpu.start().side(programs.counting(workers)).await_work(50)
    cpu.check_recovery()
    assert side.checkpointed_steps() == side.numbers()[-1] + 1


@pytest.mark.parametrize("device", ["gpu", pytest.param("cpu", marks=slow)])
def test_a_task_that_passes_its_memory_is_evicted_alone(request, device):
    node = request.getfixturevalue(device).start()
    bystander = node.side(programs.COUNTING)
    mebibytes = 120 + 512 * (device == "gpu")  # what the driver loads for a gated task is let pass
    source = programs.counting(f"if number == 20: allocate({mebibytes} << 20)")
    side = node.side(source, memory_bytes=110 << 20).await_work(1)
    until(lambda: len(side.numbers()) >= 20)
    with node.timing(f"task passes its memory, on {device}: gone"):
        verdict = side.await_verdict()
    assert (verdict.reason, "quota of 110Mi" in verdict.message) == ("QuotaExceeded", True)
    assert bystander.alive
    node.check_recovery()


FLOODS = {
    "messages": "link, _ = wire.greet(os.environ['FREERIDE_SOCKET'], wire.STEP_GATE, {})\n"
    "    while True: link.send(b'x' * 4000)",
    "connections": "connect().close()",
}


@pytest.mark.parametrize("flood", ["messages", pytest.param("connections", marks=slow)])
def test_a_task_that_floods_the_socket_is_evicted(gpu, flood):
    bystander = gpu.start().side(programs.COUNTING).await_work()
    source = f"work()\nwhile True:\n  with contextlib.suppress(OSError, wire.WireError):\n    {FLOODS[flood]}"
    side = gpu.side(programs.CONNECT + source, suspend_mode="GPU").await_work(1)
    with gpu.timing("task floods the socket: gone"):
        verdict = side.await_verdict()
    assert (verdict.reason, f"{flood} a second" in verdict.message) == ("Flooding", True)
    assert bystander.alive
    gpu.check_recovery()


@slow
@pytest.mark.parametrize("busy", [1, 0xFFFF], ids=["busy", "nonsense"])
def test_a_task_whose_page_says_that_it_never_drains_is_evicted(gpu, busy):
    scribble = f"""
work()
(page,) = report_pages()
for count in itertools.count():
    page[0], page[1], page[3] = {busy}, count, count
    log.write("0\\n")
    time.sleep(0.001)
"""
    side = gpu.start().side(programs.REPORT_PAGES + scribble, pause_timeout_ns=PAUSE_TIMEOUT_NS).await_work(1)
    with gpu.timing("task scribbles that it is busy: gone"):
        assert side.await_verdict().reason == "PauseTimeout"
    gpu.check_recovery()


@slow
@pytest.mark.parametrize("device", ["gpu", "cpu"])
def test_a_task_that_fills_its_pages_with_noise_harms_only_itself(request, device):
    node = request.getfixturevalue(device).start()
    bystander = node.side(programs.COUNTING)
    noise = "if number >= 5: [ctypes.memmove(page, draw.randbytes(4096), 4096) for page in report_pages()]"
    source = "import random\ndraw = random.Random(0)\n" + programs.REPORT_PAGES + programs.counting(noise)
    side = node.side(source, checkpoint_window_ns=QUICKLY_NS)
    until(lambda: len(side.numbers()) >= 5)
    bystander.await_work(50)
    status = node.await_status()
    assert status.harvested_seconds <= status.bubble_seconds + 0.1
    with node.trainer.computing():
        side.await_quiet()
    node.dismiss(side)
    assert side.await_verdict() is not None
    node.check_recovery()


@slow
@pytest.mark.parametrize("freezer", ["signals", 1, 2])
def test_a_task_that_is_deleted_while_frozen_ends_even_if_no_bubble_comes(cpu, freezer):
    cpu.start()
    told, dropped = (
        cpu.side(programs.COUNTING, freezer=freezer, checkpoint_window_ns=QUICKLY_NS) for _ in range(2)
    )
    until(lambda: told.checkpointed_steps() and dropped.checkpointed_steps())
    with cpu.trainer.computing():
        until(lambda: told.group.is_frozen() and dropped.group.is_frozen())
        cpu.dismiss(told)
        with cpu.timing("frozen task removed: gone"):
            cpu.forget(dropped)
            dropped.await_end()
        assert told.await_verdict().reason == "Deleted"
    cpu.check_recovery()


@pytest.mark.parametrize("cut", ["killed", pytest.param("out of time", marks=slow)])
def test_a_checkpoint_that_is_cut_short_leaves_the_one_before(cpu, cut):
    stall = (
        "if len(held) == 2: (path.parents[1] / 'stalled').touch(); time.sleep(600)\n        held.append(0)"
    )
    side = cpu.start().side(programs.counting(in_save=stall), checkpoint_window_ns=QUICKLY_NS)
    until((side.checkpoints / "stalled").exists)
    steps = side.checkpointed_steps()
    side.child.send(signal.SIGKILL) if cut == "killed" else cpu.dismiss(side)
    side.await_verdict()
    assert 0 < steps == side.checkpointed_steps() == side.status.checkpointed_steps < len(side.numbers())
    cpu.check_recovery()
    assert [(path / "meta.json").exists() for path in side.checkpoints.glob("checkpoint-*")] == [True]


@slow
def test_with_its_disk_full_a_task_works_on_and_keeps_its_last_checkpoint(cpu, disk):
    padded = programs.counting(in_save="path.with_name('padding').write_bytes(bytes(1 << 16))")
    side = cpu.start().side(padded, checkpoints=disk.folder / "checkpoints")
    until(side.checkpointed_steps)
    # A checkpoint under way may still finish, and make room for another by removing the one before.
    until(lambda: disk.fill() or "checkpoint failed" in side.status.message, "status to tell")
    steps = side.await_work(50).checkpointed_steps()
    assert 0 < steps < len(side.numbers())
    disk.empty()
    until(lambda: side.checkpointed_steps() > steps and not side.status.message)
    cpu.check_recovery()
