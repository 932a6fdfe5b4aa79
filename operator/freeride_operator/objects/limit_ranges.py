"""The defaults and bounds that a namespace's LimitRanges put on containers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from freeride_api.fields import Json
from freeride_api.quantity import MIB, parse_quantity
from freeride_operator.objects.templates import child, containers_of

# A small request also makes the side pod the first that the kernel kills when the node runs out.
_MEMORY_REQUEST_BYTES = 256 * MIB
_STORAGE = "ephemeral-storage"


@dataclass(frozen=True, slots=True)
class LimitRange:
    """A LimitRange's `spec.limits`."""

    namespace: str
    items: tuple[Json, ...]

    @classmethod
    def from_json(cls, body: Json) -> "LimitRange":
        return cls(body["metadata"]["namespace"], tuple(body.get("spec", {}).get("limits") or ()))


def apply_defaults(spec: Json, ranges: Sequence[LimitRange]) -> None:
    """Fills in what the API server would, so that a pod can be counted before it exists."""
    for container in containers_of(spec):
        limits, requests = child(container, "resources", "limits"), child(container, "resources", "requests")
        own_limits = set(limits)
        for item in _items(ranges, "Container"):
            for name, amount in item.get("default", {}).items():
                limits.setdefault(name, amount)
            for name, amount in item.get("defaultRequest", {}).items():
                # A limit of the container's own stands for its request.
                if name not in own_limits:
                    requests.setdefault(name, amount)


def limit_memory(spec: Json, ranges: Sequence[LimitRange], fallback_bytes: int, extra_bytes: int) -> None:
    """Limits each container that sets no limit: to the namespace's default or else the fallback, plus the
    extra, as far as the namespace's bounds allow."""
    if "memory" in ((spec.get("resources") or {}).get("limits") or ()):
        return
    given = [child(each, "resources", "limits").get("memory") for each in containers_of(spec)]
    unlimited = [each for each, limit in zip(containers_of(spec), given, strict=True) if limit is None]
    if not unlimited:
        return
    taken = sum(float(parse_quantity(limit)) for limit in given if limit is not None)
    each, whole = _items(ranges, "Container"), _items(ranges, "Pod")
    most = min(
        [math.inf, *_memory(each, "max"), *((cap - taken) / len(unlimited) for cap in _memory(whole, "max"))]
    )
    least = max([0, *_memory(each, "min"), *_memory(whole, "min")])
    ratio = min([math.inf, *_memory(each + whole, "maxLimitRequestRatio")])
    # Where an admin wrote only `max`, the API server copies it to both defaults.
    chosen = [item for item in each if _memory([item], "default") != _memory([item], "max")]
    default = next(iter(_memory(chosen, "default")), fallback_bytes)
    wanted = [
        item for item in each if item in chosen or _memory([item], "defaultRequest") != _memory([item], "max")
    ]
    default_request = next(iter(_memory(wanted, "defaultRequest")), min(_MEMORY_REQUEST_BYTES, default))
    for container in unlimited:
        requests = child(container, "resources", "requests")
        limit = min(max(default + extra_bytes, least), most)
        if "memory" in requests:
            request = float(parse_quantity(requests["memory"]))
            limit = max(min(limit, request * ratio) if request else limit, request)
        else:
            requests["memory"] = _quantity(
                math.ceil(min(max(default_request, least, limit / ratio), limit // 1))
            )
        container["resources"]["limits"]["memory"] = _quantity(max(int(limit), 1))


def add_memory(spec: Json, ranges: Sequence[LimitRange], more_bytes: int) -> bool:
    """Raises the main container's request and limit, after `limit_memory`, if its bounds allow."""
    resources = child(spec["containers"][0], "resources")
    limits = [_amount(each, "limits", "memory") or 0 for each in containers_of(spec)]
    too_large = any(limits[0] + more_bytes > most for most in _memory(_items(ranges, "Container"), "max"))
    too_large |= any(sum(limits) + more_bytes > most for most in _memory(_items(ranges, "Pod"), "max"))
    if too_large or spec.get("resources"):  # those of the whole pod would have to rise too
        return False
    for bound in ("requests", "limits"):
        if (amount := _amount(spec["containers"][0], bound, "memory")) is not None:
            resources[bound]["memory"] = _quantity(math.ceil(amount) + more_bytes)
    return True


def limit_storage(spec: Json, ranges: Sequence[LimitRange], most_bytes: int) -> None:
    """Keeps the containers' limits on ephemeral storage within this sum, and their requests least.

    A kubelet that is short of disk first evicts the pods that use more than they request, by priority.
    """
    containers, items = containers_of(spec), _items(ranges, "Container")
    given = [_amount(each, "limits", _STORAGE) for each in containers]
    taken, unlimited = sum(filter(None, given)), given.count(None)
    if taken > most_bytes or (unlimited and taken == most_bytes):
        given, taken, unlimited = [None] * len(containers), 0, len(containers)
    share = min([(most_bytes - taken) / max(unlimited, 1), *_bounds(items, "max", _STORAGE)])
    ratio = min([math.inf, *_bounds(items, "maxLimitRequestRatio", _STORAGE)])
    for container, own in zip(containers, given, strict=True):
        limit = int(own or min(share, _amount(container, "limits", _STORAGE) or math.inf))
        request = math.ceil(min(max([limit / ratio, *_bounds(items, "min", _STORAGE)]), limit))
        child(container, "resources", "limits")[_STORAGE] = _quantity(limit)
        child(container, "resources", "requests")[_STORAGE] = _quantity(request)


def _amount(container: Json, bound: str, resource: str) -> float | None:
    amount = ((container.get("resources") or {}).get(bound) or {}).get(resource)
    return None if amount is None else float(parse_quantity(amount))


def _items(ranges: Sequence[LimitRange], kind: str) -> list[Json]:
    return [item for each in ranges for item in each.items if item["type"] == kind]


def _memory(items: Iterable[Json], bound: str) -> list[float]:
    return _bounds(items, bound, "memory")


def _bounds(items: Iterable[Json], bound: str, resource: str) -> list[float]:
    return [float(parse_quantity(item[bound][resource])) for item in items if resource in item.get(bound, ())]


def _quantity(amount_bytes: int) -> str:
    return str(amount_bytes) if amount_bytes % MIB else f"{amount_bytes // MIB}Mi"
