"""Gives a local trainer, in whatever environment it runs, the SDK and the observer of this installation."""

import os

from freeride import gate
from freeride_api import names
from freeride_api.states import Waits
from freeride_auto_attach import loader


def obstacle(waits: Waits) -> str:
    """Why that cannot be done, and the remedy. Empty if it can."""
    library = loader.library_path()
    if library is None or (waits is Waits.ALL and gate.observer_path() is None):
        return "FreeRide was installed without a C compiler; install one, then FreeRide again"
    if {" ", ":"} & set(str(library)) or len(os.fsencode(library)) > 250:
        return f"glibc cannot load {library}; install FreeRide at a short path with no space or colon"
    theirs = os.environ.get(names.AUDIT_ENV, "")
    if theirs and not theirs.endswith(loader.LIBRARY_NAME):
        return f"{names.AUDIT_ENV} is set, which FreeRide needs for itself; unset it"
    return ""


def environment(waits: Waits) -> dict[str, str]:
    ours = {names.AUTO_ATTACH_ENV: os.environ.get(names.AUTO_ATTACH_ENV) or "1"}
    if (ours[names.AUTO_ATTACH_ENV] == "1" or waits is Waits.ALL) and not obstacle(waits):
        ours |= {names.AUDIT_ENV: str(loader.library_path()), names.WAITS_ENV: waits.value}
    return ours
