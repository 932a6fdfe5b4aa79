"""A job's timeline, from the sidecars of its nodes."""

from concurrent.futures import ThreadPoolExecutor

from freeride_api.fields import Json
from freeride_api.job import PipelineTrainingJob
from freeride_cli.errors import UserError
from freeride_cli.plugin.kubectl import ForbiddenError, Kubectl, NotFoundError, RefusedError
from freeride_cli.timeline.model import Lane, Timeline, stage_title
from freeride_sidecar.model import Span

_SIDECARS = (
    "/api/v1/pods?labelSelector=app.kubernetes.io/name%3Dfreeride,app.kubernetes.io/component%3Dsidecar"
)


def fetch(kubectl: Kubectl, job: PipelineTrainingJob) -> tuple[Timeline, list[str]]:
    """Also returns what is missing from it, and why."""
    key, problems = job.metadata.key, []
    stages = [stage for stage in job.status.stages if stage.state != "Free"]
    nodes = sorted({stage.node for stage in stages})

    def ask(node: str, sidecar: Json | None) -> list[Span]:
        if sidecar is None:
            problems.append(f"node {node} runs no sidecar")
            return []
        pod = f"/api/v1/namespaces/{sidecar['namespace']}/pods/{sidecar['name']}"
        try:
            return [Span(**span) for span in kubectl.get(f"{pod}:8080/proxy/spans?job={key}")["spans"]]
        except (NotFoundError, RefusedError) as error:
            problems.append(f"the sidecar of node {node} did not answer: {error}")
            return []

    try:
        sidecars = {pod["spec"].get("nodeName"): pod["metadata"] for pod in kubectl.items(_SIDECARS)}
        with ThreadPoolExecutor(8) as pool:
            spans = dict(zip(nodes, pool.map(ask, nodes, map(sidecars.get, nodes)), strict=True))
    except ForbiddenError:
        raise UserError(
            "no permission: a timeline needs `list pods` in all namespaces,"
            " and `get pods/proxy` in FreeRide's; ask an admin"
        ) from None
    lanes = [
        Lane(f"{stage_title(stage.stages)} on {stage.node}", stage.device, own)
        for stage in stages
        if (own := [span for span in spans[stage.node] if span.device == stage.device])
    ]
    if not lanes:
        cause = (
            "; ".join(problems) or "sidecars keep them only while it trains; see `kubectl freeride status`"
        )
        raise UserError(f"job {key} has no bubbles to show: {cause}")
    return Timeline(f"Job {key}", lanes), problems
