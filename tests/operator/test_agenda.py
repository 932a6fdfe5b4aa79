import asyncio

from freeride_operator.agenda import Agenda

RANKS = {"job": (), "high": (-5,), "low": (0,)}


def taken(due, count, after_each=()):
    async def take():
        agenda, order = Agenda(RANKS.__getitem__), []
        for uid in due:
            agenda.add(uid)
        for _ in range(count):
            order.append(await agenda.take())
            for uid in after_each:
                agenda.add(uid)
            agenda.done(order[-1])
        return order

    return asyncio.run(take())


def test_jobs_go_first_and_then_tasks_by_rank_each_once():
    assert taken(["low", "high", "low", "job"], 3) == ["job", "high", "low"]


def test_a_task_that_is_always_due_does_not_starve_a_lower_one():
    assert taken(["low", "high"], 3, after_each=["high"]) == ["high", "low", "high"]


def test_what_is_being_worked_on_is_not_handed_out_again():
    async def take():
        agenda = Agenda(RANKS.__getitem__)
        agenda.add("high")
        first = await agenda.take()
        agenda.add("high")
        agenda.add("low", delay_seconds=0.001)
        second = await agenda.take()
        agenda.done(first)
        return [first, second, await agenda.take()]

    assert asyncio.run(take()) == ["high", "low", "high"]
