"""A trainer and a side task that hand one stand-in GPU back and forth, for memory_program.py to import."""

import mmap
import os
import random
import time

import __main__ as gpu

MIB = 1 << 20
_USERS = slice(3, 3 + 2 * 64)  # of the stand-in's accounts: pairs of a pid and its bytes
_KINDS = ("plain", "ordered", "mapped")


def _take(kind, size):
    """A block, and the function that gives it back."""
    if kind == "plain":
        block = gpu.allocate(size)
        return block, lambda: gpu.free(block)
    if kind == "ordered":
        block = gpu.made("cuMemAllocAsync", size, 0), size
        return block, lambda: gpu.call("cuMemFreeAsync", block[0], 0)
    handle = gpu.create(size)
    block = gpu.mapped([handle], size)
    gpu.call("cuMemRelease", handle)

    def give_back():
        gpu.call("cuCtxSynchronize")
        gpu.call("cuMemUnmap", *block)
        gpu.call("cuMemAddressFree", *block)

    return block, give_back


def jump(seed, count, side_pid, least_mib, most_mib):
    """Each time that the side task has begun to return, takes so much that the two cannot both fit."""
    chance = random.Random(seed)
    with open(os.environ["GPU_MEMORY"], "r+b") as file:
        words = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    held = _USERS.start + 2 * words[_USERS].tolist()[::2].index(side_pid) + 1
    context_bytes = words[1]
    for done in range(count):
        while words[held] <= context_bytes + 8 * MIB:
            time.sleep(0.0005)
        time.sleep(chance.choice((0, 0.001, 0.006)) * chance.random())
        block, give_back = _take(
            chance.choice(_KINDS), 2 * chance.randint(least_mib // 2, most_mib // 2) * MIB
        )
        if chance.random() < 0.5:
            gpu.stir((block[0], 64), done)
        give_back()


def work(seed, stop):
    """Changes and replaces blocks for `stop` rounds, or until that file exists. Gives those, and a digest."""
    chance, rounds, digest = random.Random(seed), 0, 0
    kept = [_take(kind, 64 * MIB)[0] for kind in _KINDS]
    passing = []
    while rounds < stop if isinstance(stop, int) else not os.path.exists(stop):
        rounds += 1
        gpu.stir(chance.choice(kept), rounds)
        if chance.random() < 0.2:
            passing.append(_take(chance.choice(_KINDS), chance.choice((2, 4)) * MIB)[1])
        if len(passing) > 3:
            passing.pop(chance.randrange(len(passing)))()
        if rounds % 50 == 0:
            digest = (digest * 31 + gpu.digest((chance.choice(kept)[0], 64))) % (1 << 61)
        gpu.call("cuCtxSynchronize")
        time.sleep(0 if isinstance(stop, int) else 0.0005)
    return rounds, digest, gpu.digest(*kept)
