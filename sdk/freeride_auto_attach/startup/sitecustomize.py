"""Runs as a trainer's Python starts, since the loader has put this folder first on PYTHONPATH.

It supplies the SDK, takes the folder off again, and gives way to the environment's own `sitecustomize`.
The child of an embedded Python may inherit that path, so this keeps to syntax that any Python reads.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))

if sys.version_info >= (3, 10):  # noqa: UP036
    try:  # noqa: SIM105 (only what `site` has imported costs nothing)
        __import__("freeride_supplied").supply()
    except Exception:
        pass

sys.path[:] = [folder for folder in sys.path if folder != _HERE]
if "FREERIDE_OWN_PYTHONPATH" in os.environ:
    os.environ["PYTHONPATH"] = os.environ.pop("FREERIDE_OWN_PYTHONPATH")
elif os.environ.get("PYTHONPATH") == _HERE:
    del os.environ["PYTHONPATH"]

# Where there is no other, `site` expects the ImportError. Python 2 empties a module that nobody holds.
_THIS = sys.modules.pop(__name__)
__import__(__name__)
