"""The operator's command line."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from freeride_api.fields import Json
from freeride_api.names import Backend
from freeride_api.quantity import parse_bytes
from freeride_api.savings import Prices
from freeride_operator.settings import Settings

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    settings: Settings
    namespace: str
    address: str | None
    port: int
    watch_timeout_seconds: int
    log_level: str


def parse_options(arguments: Sequence[str] | None = None) -> Options:
    defaults = Settings()
    parser = argparse.ArgumentParser(
        "python -m freeride_operator",
        description="Runs PipelineTrainingJobs and places SideTasks.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--namespace", required=True, help="where to keep the lease")
    add("--backend", type=Backend, choices=list(Backend), default=defaults.backend, help="what a device is")
    add("--no-harvest", action="store_true", help="evict all side tasks, and place none")
    add("--runtime-class", default="", help="for pods whose template names none")
    add("--side-priority-class", default="", help="the PriorityClass of side pods")
    add("--side-tolerations", type=_explained(_tolerations), default=(), help="for side pods, as a JSON list")
    add(
        "--side-memory-limit",
        type=_explained(parse_bytes),
        default=defaults.side_memory_limit_bytes,
        help="for side containers that set none",
    )
    add(
        "--max-side-grace",
        type=int,
        default=defaults.side_grace_seconds,
        help="the cap on a side pod's terminationGracePeriodSeconds",
    )
    add("--max-priority", type=int, default=defaults.max_priority, help="the cap on a SideTask's priority")
    add("--training-price", type=float, default=defaults.prices.training_per_hour, help="of a device-hour")
    add("--side-price", type=float, default=defaults.prices.side_per_hour, help="of a device-hour")
    add("--address", help="to serve /healthz, /readyz and /metrics on, if not all")
    add("--port", type=int, default=8080, help="to serve them on")
    add("--watch-timeout", type=int, default=60, help="seconds after which each watch is opened anew")
    add("--log-level", choices=("debug", "info", "warning", "error"), default="info", help="of the JSON log")
    given = parser.parse_args(arguments)
    for flag, seconds in (
        ("--watch-timeout", given.watch_timeout),
        ("--max-side-grace", given.max_side_grace),
    ):
        if seconds < 1:
            parser.error(f"{flag} is {seconds}; it must be 1 or more")
    try:
        prices = Prices(given.training_price, given.side_price)
    except ValueError as error:
        parser.error(str(error))
    settings = Settings(
        backend=given.backend,
        harvest=not given.no_harvest,
        runtime_class=given.runtime_class,
        side_priority_class=given.side_priority_class,
        side_tolerations=given.side_tolerations,
        side_memory_limit_bytes=given.side_memory_limit,
        side_grace_seconds=given.max_side_grace,
        max_priority=given.max_priority,
        prices=prices,
    )
    return Options(settings, given.namespace, given.address, given.port, given.watch_timeout, given.log_level)


def _tolerations(text: str) -> tuple[Json, ...]:
    tolerations = json.loads(text) or []
    if not isinstance(tolerations, list) or not all(isinstance(each, dict) for each in tolerations):
        raise ValueError(f"{text} is not a list of tolerations")
    return tuple(tolerations)


def _explained(parse: Callable[[str], T]) -> Callable[[str], T]:
    """argparse hides the message of a ValueError."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert
