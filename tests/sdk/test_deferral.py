"""The trainer's side of deferred receives, with a stand-in for a GPU that has nothing queued."""

import pytest

from freeride import cuda, deferral, pages, signals
from freeride_sidecar.ipc.signal_page import SignalPage

MS = 1_000_000


@pytest.fixture
def trainer(monkeypatch):
    class Connection:
        connected = True

        def __init__(self, path, details, descriptors):
            trainer.page, trainer.words = SignalPage(descriptors[0]), pages.Page(descriptors[0])

    class Stream:
        def __init__(self, *_):
            self.is_capturing = lambda: False

        def write(self, value):
            trainer.queue(lambda: trainer.words.words.__setitem__(pages.REACHED, value))

    monkeypatch.setenv("FREERIDE_SOCKET", "unused")
    monkeypatch.setattr(signals, "SidecarConnection", Connection)
    monkeypatch.setattr(cuda, "Stream", Stream)
    monkeypatch.setattr(cuda, "gpu_uuid", lambda _: "GPU-0")
    trainer = signals.Signals()
    trainer.queue = lambda reach: reach()
    return trainer


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        def __init__(self):
            self.now_ns, self.events = 10**12, []

        def monotonic_ns(self):
            return self.now_ns

        def sleep(self, seconds):
            self.now_ns += round(seconds * 1e9)
            while self.events and self.events[0][0] <= self.now_ns:
                self.events.pop(0)[1]()

        def after(self, milliseconds, action):
            self.events.append((self.now_ns + milliseconds * MS, action))

    clock = Clock()
    monkeypatch.setattr(signals, "time", clock)
    monkeypatch.setattr(deferral, "time", clock)
    return clock


def iterate(trainer, clock, deferrable=True, pause_ms=0, size_bytes=0):
    """200 ms of work, and a peer that is ready after 300. Returns the marker, and when it posted in ms."""
    began_ns = clock.now_ns
    clock.now_ns += (200 + pause_ms) * MS
    trainer.open("recv", deferrable, size_bytes)
    posted_ns, clock.now_ns = clock.now_ns, max(clock.now_ns, began_ns + 300 * MS)
    trainer.close()
    trainer.end_iteration()
    opening, trainer.closing, _ = trainer.page.read(clock.now_ns)
    return opening, (posted_ns - began_ns) / MS


def start_deferring(trainer, clock):
    trainer.start([0], gpu=0)
    iterate(trainer, clock)
    key = iterate(trainer, clock)[0].key
    trainer.page.advise(2, [True] * 8, {key: 97 * MS})
    return key


@pytest.mark.parametrize(
    ("deferrable", "switch", "deferred_ms"),
    [(True, "1", [0, 0, 97, 0, 97, 0, 0]), (False, "1", [0] * 7), (True, "0", [0] * 7)],
)
def test_a_wait_is_deferred_only_where_allowed_and_advice_runs_out(
    trainer, clock, monkeypatch, deferrable, switch, deferred_ms
):
    monkeypatch.setenv("FREERIDE_DEFER_RECEIVES", switch)
    start_deferring(trainer, clock)
    trainer.page.advise(2, [True, True, True, False, True], {})
    runs = [iterate(trainer, clock, deferrable) for _ in deferred_ms]
    assert [marker.deferred_ns / MS for marker, _ in runs] == deferred_ms
    assert [posted_ms - 200 for _, posted_ms in runs] == deferred_ms


def queue_once(trainer, queue):
    usual = trainer.queue
    trainer.queue = lambda reach: (setattr(trainer, "queue", usual), queue(reach))


@pytest.mark.parametrize("pauses_on", ["the host", "the GPU"])
@pytest.mark.parametrize(("pause_ms", "posted_ms"), [(40, 297), (160, 360)])
def test_a_trainer_that_is_late_posts_no_later_for_it(trainer, clock, pauses_on, pause_ms, posted_ms):
    start_deferring(trainer, clock)
    assert [iterate(trainer, clock)[1] for _ in range(3)] == [200, 200, 297]
    if pauses_on == "the GPU":
        queue_once(trainer, lambda reach: clock.after(pause_ms, reach))
    opening, posted = iterate(trainer, clock, pause_ms=pause_ms * (pauses_on == "the host"))
    assert posted == posted_ms
    told_ms = (opening.deferred_ns - trainer.closing.deferred_ns) / MS
    assert told_ms == pytest.approx(posted_ms - 200 - pause_ms, abs=0.1)
    assert [round(iterate(trainer, clock)[1]) for _ in range(2)] == [297, 297]


@pytest.mark.parametrize(
    ("answer_ms", "stall_ms", "posted_ms"), [(60, 0, 260), (60, 50, 260), (60, 90, 290), (None, 0, 201)]
)
def test_a_wait_that_asks_is_deferred_from_when_it_began_or_not_at_all(
    trainer, clock, answer_ms, stall_ms, posted_ms
):
    def reach_and_answer(reach):
        reach()
        if answer_ms:
            trainer.words.words[pages.DEFERRAL_ANSWER] = trainer._sequence << 32 | answer_ms * 1000
        clock.now_ns += stall_ms * MS  # before the trainer's thread sees either

    key = start_deferring(trainer, clock)
    trainer.page.advise(2, [True], {key: deferral.ASK_NS})
    queue_once(trainer, lambda reach: clock.after(0, lambda: reach_and_answer(reach)))
    assert round(iterate(trainer, clock)[1]) == posted_ms


@pytest.mark.parametrize("error", [TimeoutError, KeyboardInterrupt])
def test_what_a_signal_handler_raises_during_a_deferral_reaches_the_trainer(trainer, clock, error):
    def handler():
        raise error

    start_deferring(trainer, clock)
    assert [iterate(trainer, clock)[1] for _ in range(3)] == [200, 200, 297]
    clock.after(250, handler)
    with pytest.raises(error):
        iterate(trainer, clock)
    events = [marker.event for marker in trainer.page.read(clock.now_ns)]
    assert events == [pages.Event.OPEN, pages.Event.CLOSE]
    trainer.end_iteration()
    trainer.page.read(clock.now_ns)
    assert iterate(trainer, clock)[0].event is pages.Event.OPEN


@pytest.mark.parametrize(
    ("size_bytes", "told_bytes"), [(0, 0), (1, 1 << 16), (1 << 26, 1 << 26), (1 << 40, 0xFFFF << 16)]
)
def test_a_marker_tells_the_size_of_what_is_exchanged(trainer, clock, size_bytes, told_bytes):
    trainer.start([0], gpu=0)
    assert iterate(trainer, clock, size_bytes=size_bytes)[0].size_bytes == told_bytes
