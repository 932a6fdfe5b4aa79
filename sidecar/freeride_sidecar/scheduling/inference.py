"""Infers how long an uneven wait will last from the stage's own work earlier in the iteration.

A micro-batch that took long here takes long on the other stages too. What a stage waits for has come along a
*path*: from a result of its own, through other stages' work, which is a weighted sum of its own pieces of
work. The wait ends with the slowest path. Nothing is known of the schedule, so paths are found by linear
programming, as the longest sums that no recent wait has ended before.
"""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import mul, sub

from freeride_sidecar.scheduling.linear_program import maximise

_LEAST_SAMPLES, _SAMPLES = 10, 96
_KEPT = 0.75  # of the samples so far: a trainer's first iterations are unlike the rest
# Over the number of samples: how far a sure length stays below them, in spreads of their lowest eighth.
_DOUBT = 96
_LOOK_BACK, _MAX_PATHS, _MAX_TERMS = 12, 8, 5
_LEAST_GAIN_NS = 300_000  # that a path must add to the mean inference
_SHORTEST_WORK_NS = 1_000_000
_PAUSE = 1.25  # work this much longer than any before is more likely a pause of this stage's own
_MAX_WAITS = 256


@dataclass(frozen=True, slots=True)
class Inferred:
    """Two lengths that a wait will reach: the second, all but surely."""

    likely_ns: int
    sure_ns: int


@dataclass(frozen=True, slots=True)
class _Work:
    """What the stage computed between two waits. It is known by the key of the second."""

    end_ns: int
    length_ns: int


@dataclass(frozen=True, slots=True)
class _Samples:
    """One wait's recent lengths, and for each piece of work, its length and its age as the wait opened."""

    waits_ns: Sequence[int]
    lengths_ns: Mapping[int, Sequence[int]]
    ages_ns: Mapping[int, Sequence[int]]

    def spans_ns(self, key: int) -> list[int]:
        """From the end of a piece of work to that of the wait."""
        return [age + wait for age, wait in zip(self.ages_ns[key], self.waits_ns, strict=True)]


@dataclass(frozen=True, slots=True)
class _Path:
    """A wait ends no sooner than a multiple of a weighted sum of work after the work `start` did."""

    start: int
    weights: Mapping[int, float]
    longest_ns: Mapping[int, int] = field(default_factory=dict)
    likely: float = 0.0
    sure: float = 0.0

    def infer(self, work: Mapping[int, _Work], now_ns: int) -> tuple[float, float]:
        sum_ns = 0.0
        for key, longest_ns in self.longest_ns.items():
            if key not in work or work[key].length_ns > _PAUSE * longest_ns:
                return 0, 0
            sum_ns += self.weights[key] * min(work[key].length_ns, longest_ns)
        if self.start not in work:
            return 0, 0
        age_ns = now_ns - work[self.start].end_ns
        return self.likely * sum_ns - age_ns, self.sure * sum_ns - age_ns

    def fitted(self, samples: _Samples) -> tuple["_Path", list[float]]:
        """With the multiples that the samples allow, and what it would then have inferred of each."""
        columns, weights = [samples.lengths_ns[key] for key in self.weights], list(self.weights.values())
        sums_ns = [sum(map(mul, weights, row)) for row in zip(*columns, strict=True)]
        ordered = sorted(a / b for a, b in zip(samples.spans_ns(self.start), sums_ns, strict=True))
        # Each weight was chosen to meet one sample exactly, which therefore proves nothing.
        doubt = (ordered[len(ordered) // 8 + len(weights) - 1] - ordered[0]) / len(ordered)
        likely, sure = ordered[0], ordered[0] - _DOUBT * doubt
        longest_ns = {key: max(samples.lengths_ns[key]) for key in self.weights}
        lengths_ns = [likely * a - b for a, b in zip(sums_ns, samples.ages_ns[self.start], strict=True)]
        return replace(self, longest_ns=longest_ns, likely=likely, sure=sure), lengths_ns


class _Wait:
    """One wait's samples, and the paths that explain them best."""

    def __init__(self) -> None:
        self.paths: list[_Path] = []
        self._seen = 0
        # Arrays, since a node may have millions of these numbers.
        self._waits_ns = array("q")
        self._work_ns: dict[int, array[int]] = {}  # a length and an age in turn, since it was last missing

    def observe(self, work: Mapping[int, _Work], opened_ns: int, length_ns: int) -> None:
        self._seen = self._seen + 1 if work.keys() & self._work_ns.keys() else 1
        self._waits_ns.append(length_ns)
        del self._waits_ns[:-_SAMPLES]
        self._work_ns = {key: self._work_ns.get(key, array("q"))[2 - 2 * _SAMPLES :] for key in work}
        for key, each in work.items():
            self._work_ns[key].extend((each.length_ns, opened_ns - each.end_ns))

    def study(self) -> Iterator[None]:
        """Fits its paths again, looks for one more, and keeps the best. It yields every 0.1 ms or so."""
        samples = self._samples()
        known = samples.lengths_ns.keys()
        if len(samples.waits_ns) < _LEAST_SAMPLES or not known:
            self.paths = []
            return
        fits = []
        for path in self.paths:
            if known >= {path.start, *path.weights}:
                yield
                fits.append(path.fitted(samples))
        yield
        start = list(known)[self._seen % len(known)]
        spans_ns, floor = samples.spans_ns(start), [0.0] * len(samples.waits_ns)
        inferred_ns = map(max, floor, floor, *(lengths_ns for _, lengths_ns in fits))
        # It aims at the waits that are least explained, and that ended soon after this work.
        gaps_ns = map(sub, samples.waits_ns, inferred_ns)
        aims = [gap_ns / (span_ns + 1) ** 2 for gap_ns, span_ns in zip(gaps_ns, spans_ns, strict=True)]
        columns = list(samples.lengths_ns.values())
        gains = [sum(map(mul, aims, column)) for column in columns]
        weights = yield from maximise(gains, columns, spans_ns, _MAX_TERMS)
        if terms := {key: weight for key, weight in zip(known, weights, strict=True) if weight > 1e-6}:
            fits.append(_Path(start, terms).fitted(samples))
        while fits:
            yield
            gain_ns, index = min(zip(_gains_ns([each for _, each in fits]), range(len(fits)), strict=True))
            if len(fits) <= _MAX_PATHS and gain_ns > _LEAST_GAIN_NS:
                break
            del fits[index]
        self.paths = [path for path, _ in fits]

    def _samples(self) -> _Samples:
        count = min(max(int(self._seen * _KEPT), _LEAST_SAMPLES), self._seen, _SAMPLES)
        work = {key: each[-2 * count :] for key, each in self._work_ns.items() if len(each) >= 2 * count}
        lengths_ns, ages_ns = (
            {key: each[first::2].tolist() for key, each in work.items()} for first in (0, 1)
        )
        return _Samples(self._waits_ns[-count:].tolist(), lengths_ns, ages_ns)


def _gains_ns(lengths_ns: Sequence[Sequence[float]]) -> list[float]:
    """By how much the mean inference would fall without each path, given what each infers."""
    gains_ns = [0.0] * len(lengths_ns)
    for row in zip(*lengths_ns, strict=True):
        second_ns, first_ns = sorted([0.0, *row])[-2:]
        if first_ns:
            gains_ns[row.index(first_ns)] += (first_ns - second_ns) / len(lengths_ns[0])
    return gains_ns


class Inference:
    """One training process's work in this iteration, and how its uneven waits have followed from that."""

    def __init__(self) -> None:
        self._work: dict[int, _Work] = {}
        self._waits: dict[int, _Wait] = {}
        self._studies: dict[int, Iterator[None]] = {}

    def begin_iteration(self) -> None:
        self._work.clear()

    def add_work(self, key: int, end_ns: int, length_ns: int) -> None:
        """The stage has computed for this long, up to the wait `key`."""
        if length_ns >= _SHORTEST_WORK_NS:
            self._work[key] = _Work(end_ns, length_ns)
        if len(self._work) > _LOOK_BACK:
            del self._work[next(iter(self._work))]

    def infer(self, key: int, now_ns: int) -> Inferred | None:
        """Of the wait that is opening, or None while no path to it is known."""
        wait = self._waits.get(key)
        if wait is None or not wait.paths:
            return None
        likely_ns, sure_ns = zip(*(path.infer(self._work, now_ns) for path in wait.paths), strict=True)
        return Inferred(int(max(0, *likely_ns)), int(max(0, *sure_ns)))

    def observe(self, key: int, opened_ns: int, length_ns: int) -> None:
        """Takes a sample, from which `study` will learn."""
        if key in self._waits or len(self._waits) < _MAX_WAITS:
            wait = self._waits.get(key) or self._waits.setdefault(key, _Wait())
            wait.observe(self._work, opened_ns, length_ns)
            self._studies[key] = wait.study()

    def study(self) -> bool:
        """Takes one short step of learning, and says whether there are more."""
        for key, steps in self._studies.items():
            if next(steps, True):
                del self._studies[key]
            break
        return bool(self._studies)
