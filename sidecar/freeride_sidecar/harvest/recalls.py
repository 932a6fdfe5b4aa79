"""Answers an observer's questions about one device's memory, for which a thread of the trainer waits."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from freeride import wire
from freeride_sidecar.harvest.phase import Phase
from freeride_sidecar.harvest.room import Room
from freeride_sidecar.harvest.task import SideTask
from freeride_sidecar.scheduling import evictions
from freeride_sidecar.scheduling.arbiter import Arbiter
from freeride_sidecar.scheduling.recalls import Recall, Step, next_step

_ANSWER_WITHIN_NS = 1_000_000_000  # or the observer would take the sidecar for hung
_DYING_PATIENCE_NS = 3_000_000_000  # after which another task is killed too
_SETTLING_NS = 200_000_000  # well within the observer's patience
_ANSWERS = {Step.WAIT: wire.WAIT, Step.RETRY: wire.RETRY, Step.GIVE_UP: wire.GIVE_UP}


@dataclass(frozen=True)
class Question:
    """A failed allocation, or with no `wanted_bytes`, how much would be free without side tasks."""

    answer: Callable[[dict[str, object]], None]
    asked_ns: int
    wanted_bytes: int | None = None
    failed_ns: int = 0  # 0 in the first question about an allocation
    tries: int = 0


class Recalls:
    """The open questions, and what the answered ones have cost."""

    def __init__(self, room: Room) -> None:
        self.questions: dict[Hashable, Question] = {}  # by connection
        self.count = self.waited_ns = 0
        self._room = room
        self._charged_ns = self._killed_ns = 0

    def forget(self, connection: Hashable) -> None:
        self.questions.pop(connection, None)

    def serve(self, arbiter: Arbiter, now_ns: int) -> None:
        """Takes the next step for each. The caller has the tasks act on it."""
        for connection, question in list(self.questions.items()):
            if question.wanted_bytes is None:
                answer = self._free(question, now_ns)
            else:
                answer = self._recall(question, question.wanted_bytes, arbiter, now_ns)
            if answer is not None:
                del self.questions[connection]
                question.answer(answer)
                waited_ns, self._charged_ns = now_ns - max(question.asked_ns, self._charged_ns), now_ns
                self.waited_ns += waited_ns
                arbiter.charge_recall(waited_ns)

    def _free(self, question: Question, now_ns: int) -> dict[str, object] | None:
        room, memory = self._room, self._room.memory
        if not room.present:
            return {"free": 0}  # the observer takes the larger of this and the driver's
        if room.read_ns < question.asked_ns:
            return None
        unsure = room.foreign_bytes is None or room.foreign_is_changing
        if unsure and now_ns - question.asked_ns < _SETTLING_NS:
            return None
        if room.foreign_bytes is None:
            return {"free": 0}
        return {"free": max(memory.total_bytes - memory.trainer_bytes - max(room.foreign_bytes, 0), 0)}

    def _recall(
        self, question: Question, wanted_bytes: int, arbiter: Arbiter, now_ns: int
    ) -> dict[str, object] | None:
        room = self._room
        if not room.present and not room.draining:
            return {"next": wire.GIVE_UP}
        recall = self._describe(question, wanted_bytes, now_ns)
        step = next_step(recall)
        if recall.could_succeed:
            room.hold_for_trainer(now_ns)
            if recall.fresh and not question.failed_ns:
                room.expect(wanted_bytes, now_ns)
        if step is Step.PARK:
            room.arrange(arbiter, now_ns)
        elif step is Step.KILL:
            self._killed_ns = now_ns
            min(self._victims(), key=_expendability).evict(evictions.for_recall(wanted_bytes), now_ns)
        for task in room.present:
            task.parking.hurry()
        if step not in (Step.RETRY, Step.GIVE_UP):
            if now_ns - question.asked_ns < _ANSWER_WITHIN_NS:
                return None
            step = Step.WAIT
        self.count += step is not Step.GIVE_UP and not question.failed_ns
        return {"next": _ANSWERS[step]}

    def _describe(self, question: Question, wanted_bytes: int, now_ns: int) -> Recall:
        room, victims = self._room, self._victims()
        living = [task for task in room.present if task.phase < Phase.KILLING]
        dying = len(living) < len(room.present) and (
            not victims or now_ns - self._killed_ns < _DYING_PATIENCE_NS
        )
        moves_ns = [task.parking.ended_ns for task in living]
        return Recall(
            wanted_bytes,
            question.tries,
            room.memory,
            room.side_bytes,
            fresh=room.read_ns >= question.asked_ns,
            released=max([room.released_ns, *moves_ns]) >= question.failed_ns,
            releasing=dying or room.draining or any(task.parking.moving for task in living),
            can_park=any(task.can_park and not task.parking.away for task in living),
            can_kill=bool(victims),
        )

    def _victims(self) -> list[SideTask]:
        return [task for task in self._room.present if task.phase < Phase.KILLING and task.usage.memory_bytes]


def _expendability(task: SideTask) -> tuple[bool, bool, int]:
    """The least goes first. A parked task would give back only its context."""
    return task.parking.parked, not task.eviction, task.spec.priority
