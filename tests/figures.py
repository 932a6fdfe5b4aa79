"""What tests measure for the docs. With FREERIDE_FIGURES=DIR, a run of pytest writes it to DIR/TOPIC.json."""

import json
import os
import shlex
import sys
from pathlib import Path

_KEPT = {}


def keep(topic, **figures):
    """Prints figures, and writes them at once, so that they outlast a failure."""
    print(f"\n{topic}:", json.dumps(figures, default=str), flush=True)
    kept = _KEPT.setdefault(topic, {"command": shlex.join(["pytest", *sys.argv[1:]])})
    kept |= figures
    if folder := os.environ.get("FREERIDE_FIGURES"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{topic}.json").write_text(json.dumps(kept, default=str, indent=1) + "\n")
