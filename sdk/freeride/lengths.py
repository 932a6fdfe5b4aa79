"""How many steps a loop will have, found without changing what it does."""

import math
import numbers
import operator
from typing import Any

from freeride.random_state import Generators


def of_items(items: object) -> int | None:
    """It looks through `enumerate`, `zip` and `map`, which hide the length of what they wrap."""
    generators = Generators()
    states = generators.capture()
    try:
        return _left_in(items)
    except Exception:  # an object's own code may raise anything
        return None
    finally:
        generators.restore(states)  # a sampler may shuffle in order to count its batches


def _left_in(items: Any) -> int | None:
    if type(items) in (enumerate, zip, map):
        wrapped = items.__reduce__()[1]
        sources = wrapped[:1] if type(items) is enumerate else wrapped[1:] if type(items) is map else wrapped
        lengths = [length for length in map(_left_in, sources) if length is not None]
        return min(lengths) if len(lengths) == len(sources) else None
    hint = operator.length_hint(items, -1)
    return None if hint < 0 else hint


def count(value: object) -> int | None:
    """A program's or a framework's own figure, in which -1 and infinity stand for no end."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    figure: Any = value
    return math.ceil(figure) if is_number and 0 <= figure < 1 << 62 else None
