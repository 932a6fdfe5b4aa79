"""The operator's command line."""

import json
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields

from freeride_api.fields import Json
from freeride_api.names import Backend
from freeride_api.quantity import parse_bytes
from freeride_api.savings import Prices
from freeride_operator.settings import Settings, Share


def parse_options(arguments: Sequence[str] | None = None) -> Namespace:
    """The flags, with `settings` made of those that are stored under the name of one of its fields."""
    parser = ArgumentParser(
        "python -m freeride_operator",
        description="Runs PipelineTrainingJobs and places SideTasks.",
        formatter_class=ArgumentDefaultsHelpFormatter,
    )
    parser.set_defaults(**vars(Settings()))
    add, prices = parser.add_argument, Prices()
    memory, seconds, tolerations = map(_explained, (parse_bytes, _seconds, _tolerations))
    add("--namespace", required=True, help="where to keep the lease")
    add("--backend", type=Backend, choices=list(Backend), help="what a device is")
    add("--no-harvest", dest="harvest", action="store_false", help="evict all side tasks, and place none")
    add("--runtime-class", help="for pods whose template names none")
    add("--side-priority-class", help="the PriorityClass of side pods")
    add("--side-tolerations", type=tolerations, help="for side pods, as a JSON list")
    add("--side-memory-limit", dest="side_memory_limit_bytes", type=memory, help="where a side pod sets none")
    add(
        "--max-side-grace",
        dest="side_grace_seconds",
        type=seconds,
        help="the cap on a side pod's grace period",
    )
    add("--max-priority", type=int, help="the cap on a SideTask's priority")
    add("--max-slots", type=int, help="the most side pods that a namespace may have in bubbles")
    add(
        "--side-storage-limit",
        dest="side_storage_bytes",
        type=memory,
        help="of a side pod's ephemeral storage",
    )
    add("--namespace-caps", type=json.loads, default={}, help="the chart's sideTasks.namespaces, as JSON")
    add("--training-price", type=float, default=prices.training_per_hour, help="of a device-hour")
    add("--side-price", type=float, default=prices.side_per_hour, help="of a device-hour")
    add("--address", help="to serve /healthz, /readyz and /metrics on, if not all")
    add("--port", type=int, default=8080, help="to serve them on")
    add("--watch-timeout", type=seconds, default=60, help="seconds after which each watch is opened anew")
    add("--log-level", choices=("debug", "info", "warning", "error"), default="info", help="of the JSON log")
    given = parser.parse_args(arguments)
    try:
        given.prices = Prices(given.training_price, given.side_price)
        given.shares = {name: _share(caps, given) for name, caps in given.namespace_caps.items()}
    except ValueError as error:
        parser.error(str(error))
    given.settings = Settings(**{each.name: getattr(given, each.name) for each in fields(Settings)})
    return given


def _share(caps: Json, given: Namespace) -> Share:
    """What a namespace's entry leaves out is as for all namespaces."""
    storage = caps.get("ephemeralStorageLimit")
    return Share(
        caps.get("maxPriority", given.max_priority),
        caps.get("maxSlots", given.max_slots),
        parse_bytes(storage) if storage else given.side_storage_bytes,
    )


def _seconds(text: str) -> int:
    if int(text) < 1:
        raise ValueError(f"it is {text}, and must be 1 or more")
    return int(text)


def _tolerations(text: str) -> tuple[Json, ...]:
    tolerations = json.loads(text) or []
    if not isinstance(tolerations, list) or not all(isinstance(each, dict) for each in tolerations):
        raise ValueError(f"{text} is not a list of tolerations")
    return tuple(tolerations)


def _explained(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Has argparse show the message of a ValueError, which it would hide."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from error

    return convert
