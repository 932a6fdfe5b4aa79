"""Checks an installation, as far as the user may read it."""

from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from freeride_cli.plugin import checks, display, resources
from freeride_cli.plugin.checks import Finding, Result
from freeride_cli.plugin.kubectl import ForbiddenError, Kubectl

_STYLES = {Result.OK: "green", Result.WARNING: "yellow", Result.FAILED: "bold red", Result.SKIPPED: "dim"}


def examine(kubectl: Kubectl, namespace: str | None) -> list[Finding]:
    """`namespace` is that of the jobs. Whoever may not even read those gets an error."""
    hooks = [finding for job in resources.jobs(kubectl, namespace) for finding in checks.of_hook(job)]
    findings: list[Finding] = []
    for name, check in (("pods", _pods), ("nodes", _reports), ("device plugin", _registrations)):
        try:
            findings += check(kubectl)
        except ForbiddenError:
            remedy = "run this as an admin, who may list pods, nodes and harvestnodes"
            findings.append(Finding(name, "cluster", Result.SKIPPED, "no permission", remedy))
    return findings + hooks


def _pods(kubectl: Kubectl) -> Iterator[Finding]:
    return checks.of_pods(kubectl.items("/api/v1/pods?labelSelector=app.kubernetes.io/name%3Dfreeride"))


def _reports(kubectl: Kubectl) -> Iterator[Finding]:
    for node in resources.nodes(kubectl):
        yield from checks.of_report(node)


def _registrations(kubectl: Kubectl) -> Iterator[Finding]:
    statuses = {node["metadata"]["name"]: node["status"] for node in kubectl.items("/api/v1/nodes")}
    for node in resources.nodes(kubectl):
        yield checks.of_registration(node, statuses.get(node.metadata.name, {}).get("allocatable", {}))


def render(findings: Sequence[Finding]) -> Table:
    def detail(finding: Finding) -> Text:
        remedy = [display.text(f"Remedy: {finding.remedy}", "bold")] if finding.remedy else []
        return Text("\n").join([display.text(finding.message), *remedy])

    rows = (
        (display.text(each.result, _STYLES[each.result]), each.check, each.subject, detail(each))
        for each in findings
    )
    return display.table(("RESULT", "CHECK", "OF", "DETAIL"), rows)
