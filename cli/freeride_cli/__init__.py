"""The `freeride` command, which is also `kubectl freeride`."""

import sys


def main() -> None:
    from freeride_cli.errors import UserError, require

    try:
        require("cli")
        from freeride_cli.app import app

        app()
    except UserError as error:
        print(f"freeride: {error}", file=sys.stderr)
        sys.exit(2)
