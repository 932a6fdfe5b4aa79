"""The simplex method, in short steps: the sidecar's loop must not be held up, and it has no NumPy."""

from collections.abc import Generator, Sequence

_TINY = 1e-9


def maximise(
    gains: Sequence[float], columns: Sequence[Sequence[float]], limits: Sequence[float], pivots: int
) -> Generator[None, None, list[float]]:
    """Weights, none negative, with the most gain while the columns' weighted sum stays within `limits`.

    No limit may be negative. It yields after each pivot; when those run out, the weights are still within
    the limits, and at most that many are in use.
    """
    count, gains = len(columns), list(gains)
    # The rows after the limits' keep each weight from going negative, so their slack is the weight.
    table = [
        [*column, *(-float(row == index) for row in range(count))] for index, column in enumerate(columns)
    ]
    slack = [*limits, *[0.0] * count]
    for _ in range(pivots):
        gain = max(gains, default=0)
        if gain <= _TINY:
            break
        chosen = gains.index(gain)
        pivot = table[chosen]
        bounds = [(slack[row] / rate, row) for row, rate in enumerate(pivot) if rate > _TINY]
        if not bounds:
            break
        step, row = min(bounds)
        slack = [left - step * rate for left, rate in zip(slack, pivot, strict=True)]
        for index, column in enumerate(table):
            factor = column[row] / pivot[row]
            table[index] = [old - factor * rate for old, rate in zip(column, pivot, strict=True)]
            gains[index] -= factor * gain
        table[chosen], gains[chosen] = [-rate / pivot[row] for rate in pivot], -gain / pivot[row]
        yield
    return [max(weight, 0.0) for weight in slack[len(limits) :]]
