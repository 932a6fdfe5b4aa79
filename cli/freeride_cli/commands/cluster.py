"""The commands that read a cluster. Only they need the resources' models, and so pydantic."""

import json
import signal
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import RenderableType

from freeride_api import names
from freeride_cli.commands.options import check_writable
from freeride_cli.errors import require
from freeride_cli.plugin import display
from freeride_cli.plugin.kubectl import Kubectl
from freeride_cli.timeline.output import write


def _unjoined(value: str | None) -> str | None:
    """kubectl takes `-n=team`, of which our parser keeps the `=`."""
    return value and value.removeprefix("=")


def _format(value: str) -> str | None:
    if _unjoined(value) not in ("text", "json"):
        raise typer.BadParameter("use text or json")
    return _unjoined(value)


Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", callback=_unjoined, help="Default: the context's.")
]
Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Output = Annotated[str, typer.Option("--output", "-o", callback=_format, help="text or json.")]
Context = Annotated[str | None, typer.Option(help="The kubeconfig's context to use.")]
Kubeconfig = Annotated[str | None, typer.Option(help="The kubeconfig to use.")]
User = Annotated[str | None, typer.Option("--as", help="The user to impersonate.")]


def status(
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Output = "text",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: User = None,
) -> None:
    """Show jobs with their stages, bubbles and free memory, and side tasks."""
    kubectl, scope = _connect(Kubectl(context, kubeconfig, user), namespace, everywhere)
    from freeride_cli.plugin import status

    report = status.read(kubectl, scope)
    _show(output, report, status.render(report, scope))


def top(
    interval: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds between readings.")] = 2,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many readings.")] = None,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Output = "text",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: User = None,
) -> None:
    """Show the status live, until Ctrl-C."""
    kubectl, scope = _connect(Kubectl(context, kubeconfig, user), namespace, everywhere)
    from freeride_cli.plugin import status, top

    top.follow(
        partial(status.read, kubectl, scope),
        None if output == "json" else partial(status.render, namespace=scope),
        interval,
        count,
    )


def explain(
    task: Annotated[str, typer.Argument(help="A SideTask's name.")],
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Output = "text",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: User = None,
) -> None:
    """Say why a side task waits, device by device."""
    kubectl, scope = _connect(Kubectl(context, kubeconfig, user), namespace, everywhere)
    from freeride_cli.plugin import explain, freshness, resources

    found = resources.named(names.TASK_KIND, task, scope, resources.tasks(kubectl, scope))
    reading = freshness.checked(kubectl, found.metadata.namespace, [], [found])
    report = explain.build(reading.tasks[0], reading.warnings)
    _show(output, report, explain.render(report))


def logs(
    task: Annotated[str, typer.Argument(help="A SideTask's name.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the task has ended.")] = False,
    index: Annotated[int | None, typer.Option(min=0, help="Only this index of a sweep.")] = None,
    tail: Annotated[
        int | None, typer.Option(min=-1, max=1 << 31, help="Only the last lines of each attempt.")
    ] = None,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Output = "text",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: User = None,
) -> None:
    """Show a side task's log across its attempts, with the end of the evicted ones."""
    kubectl, scope = _connect(Kubectl(context, kubeconfig, user), namespace, everywhere)
    from freeride_cli.plugin import logs, resources

    found = resources.named(names.TASK_KIND, task, scope, resources.tasks(kubectl, scope))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no kubectl of ours is left behind
    request = logs.Request(follow, index, None if tail == -1 else tail, as_json=output == "json")
    raise typer.Exit(logs.Logs(kubectl, found, request).show())


def doctor(
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Output = "text",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: User = None,
) -> None:
    """Check drivers, MPS, cgroups, device plugins and hooks. Exits with 1 if a check fails."""
    kubectl, scope = _connect(Kubectl(context, kubeconfig, user), namespace, everywhere)
    from freeride_cli.plugin import checks, doctor

    findings = doctor.examine(kubectl, scope)
    _show(output, {"findings": list(map(asdict, findings))}, doctor.render(findings))
    raise typer.Exit(int(any(finding.result is checks.Result.FAILED for finding in findings)))


def timeline(
    job: Annotated[str, typer.Argument(help="A PipelineTrainingJob's name.")],
    html: Annotated[Path | None, typer.Option(help="Write the page here. Default: JOB.html.")] = None,
    trace: Annotated[Path | None, typer.Option(help="Also write a trace for Perfetto here.")] = None,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Output = "text",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: User = None,
) -> None:
    """Save a running job's recent bubbles and side work as a web page."""
    kubectl, scope = _connect(Kubectl(context, kubeconfig, user), namespace, everywhere)
    from freeride_cli.plugin import resources, spans

    found = resources.named(names.JOB_KIND, job, scope, resources.jobs(kubectl, scope))
    html = html or Path(f"{job}.html")
    check_writable("--html", html)
    check_writable("--trace", trace)
    result, problems = spans.fetch(kubectl, found)
    for problem in problems:
        print(f"freeride: lanes are missing: {problem}", file=sys.stderr)
    write(result, html, trace)
    files = [str(path) for path in (html, trace) if path]
    report = {"files": files, "lanes": len(result.lanes)}
    _show(output, report, display.text(f"Wrote {' and '.join(files)}, with {len(result.lanes)} lane(s)."))


def _connect(kubectl: Kubectl, namespace: str | None, everywhere: bool) -> tuple[Kubectl, str | None]:
    """Also returns the namespace to look in; None stands for all."""
    require("api")
    return kubectl, None if everywhere else namespace or kubectl.default_namespace()


def _show(output: str, report: dict[str, Any], rendering: RenderableType) -> None:
    if output == "json":
        print(json.dumps(report, indent=2))
    else:
        display.console().print(rendering)
