import asyncio

from freeride_operator.controller.queue import WorkQueue

RANKS = {"job": (), "high": (-5,), "low": (0,)}


def taken(due, count, after_each=()):
    async def take():
        queue, order = WorkQueue(RANKS.__getitem__), []
        for uid in due:
            queue.add(uid)
        for _ in range(count):
            order.append(await queue.take())
            for uid in after_each:
                queue.add(uid)
            queue.done(order[-1])
        return order

    return asyncio.run(take())


def test_jobs_go_first_and_then_tasks_by_rank_each_once():
    assert taken(["low", "high", "low", "job"], 3) == ["job", "high", "low"]


def test_a_task_that_is_always_due_does_not_starve_a_lower_one():
    assert taken(["low", "high"], 3, after_each=["high"]) == ["high", "low", "high"]


def test_what_is_being_worked_on_is_not_handed_out_again():
    async def take():
        queue = WorkQueue(RANKS.__getitem__)
        queue.add("high")
        first = await queue.take()
        queue.add("high")
        asyncio.get_running_loop().call_soon(queue.add, "low")
        second = await queue.take()
        queue.done(first)
        return [first, second, await queue.take()]

    assert asyncio.run(take()) == ["high", "low", "high"]
