"""Keeps the templates in the operator's caches small, and holds them to their limit.

Parsed, a template takes up to 20 times the memory of its JSON.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from freeride_api.fields import TEMPLATE_LIMIT_BYTES, Json
from freeride_api.job import JobStatus, PipelineTrainingJob
from freeride_api.quantity import format_bytes
from freeride_api.task import SideTask, TaskStatus
from freeride_operator.objects.templates import TemplateError

R = TypeVar("R", PipelineTrainingJob, SideTask)


@dataclass(frozen=True)
class StoredTemplate(Mapping[str, Any]):
    """A template as compressed JSON, which is parsed each time that it is read; or only its size."""

    size_bytes: int
    packed: bytes | None

    def __getitem__(self, key: str) -> Any:
        return self._parsed()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parsed())

    def __len__(self) -> int:
        return len(self._parsed())

    def _parsed(self) -> Json:
        if self.packed is None:
            raise TemplateError(
                f"spec.template takes {format_bytes(self.size_bytes)} as JSON, and the limit is"
                f" {format_bytes(TEMPLATE_LIMIT_BYTES)}; move scripts and data to a ConfigMap or a volume"
            )
        template: Json = json.loads(zlib.decompress(self.packed))
        return template


def parse_stored(model: type[R], body: Json) -> R:
    """Parses a resource for a cache. Its template is left out while no pod can come of it."""
    resource = model.model_validate(body)
    if resource.spec.template is None:
        return resource
    text = json.dumps(resource.spec.template, separators=(",", ":"), ensure_ascii=False).encode()
    status: JobStatus | TaskStatus = resource.status
    if isinstance(status, TaskStatus):
        at_work = bool(status.placements)
    else:
        at_work = bool(status.workers) and status.completion_time is None
    at_rest = resource.spec.suspend or status.completion_time is not None
    at_rest &= status.observed_generation == resource.metadata.generation  # an edit has yet to be taken in
    # One that is over the limit and yet has started is older than the limit, and must be able to restart.
    usable = len(text) <= TEMPLATE_LIMIT_BYTES or status.start_time is not None
    packed = zlib.compress(text, level=1) if at_work or (usable and not at_rest) else None
    return resource.but(spec=resource.spec.but(template=StoredTemplate(len(text), packed)))
