"""The commit whose SDK, ledger, checkpoints and resources must keep working."""

FIRST_RELEASE = "7f0dce8"
