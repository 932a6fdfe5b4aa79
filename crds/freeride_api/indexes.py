"""Sets of completion indexes, and limits on their failures, as in an Indexed Job. Standard library only."""

from collections.abc import Set
from dataclasses import dataclass
from itertools import groupby

from freeride_api.names import Reason

_DEFAULT_BACKOFF_LIMIT = 3


@dataclass(frozen=True)
class FailureLimits:
    """A task's fields of these names."""

    completions: int = 1
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    max_failed_indexes: int | None = None

    def ends_index(self, failures: int) -> bool:
        """Whether an index that has failed this often is given up."""
        return self.backoff_limit_per_index is not None and failures > self.backoff_limit_per_index

    def failure(self, failures: int, failed_indexes: Set[int], succeeded: int) -> tuple[Reason, str] | None:
        """Why the task has failed, if it has. `failures` are those of all its indexes."""
        limit, count = self.backoff_limit, len(failed_indexes)
        if limit is None and self.backoff_limit_per_index is None:
            limit = _DEFAULT_BACKOFF_LIMIT
        if limit is not None and failures > limit:
            return (
                Reason.BACKOFF_LIMIT_EXCEEDED,
                f"of its pods, {failures} failed, and backoffLimit is {limit}",
            )
        which = f"{count} of {self.completions} indexes failed ({format_indexes(failed_indexes)[:200]})"
        if self.max_failed_indexes is not None and count > self.max_failed_indexes:
            return (
                Reason.MAX_FAILED_INDEXES_EXCEEDED,
                f"{which}, and maxFailedIndexes is {self.max_failed_indexes}",
            )
        if count and count + succeeded >= self.completions:
            return Reason.FAILED_INDEXES, f"{which}, and {succeeded} succeeded"
        return None


def parse_indexes(text: str) -> set[int]:
    indexes: set[int] = set()
    for run in filter(None, text.split(",")):
        first, _, last = run.partition("-")
        indexes.update(range(int(first), int(last or first) + 1))
    return indexes


def format_indexes(indexes: Set[int]) -> str:
    """Such as `0-2,5`."""
    # Within a run, an index and its position rise together.
    groups = groupby(enumerate(sorted(indexes)), lambda at: at[1] - at[0])
    runs = ([index for _, index in run] for _, run in groups)
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
