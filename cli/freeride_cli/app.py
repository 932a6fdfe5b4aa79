"""The list of commands. Each imports what it needs only when it runs."""

import typer

from freeride_cli.commands import bench, cluster, demo, profile, run

app = typer.Typer(
    help="Run other GPU work in the bubbles of pipeline-parallel training.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(run.run)
app.command(context_settings={"allow_interspersed_args": False})(profile.profile)
app.command()(bench.bench)
for command in (cluster.status, cluster.top, cluster.explain, cluster.logs, cluster.doctor, cluster.timeline):
    app.command(rich_help_panel="On a cluster, also as kubectl freeride")(command)
