"""Takes runc's arguments, and removes the CPU and memory limits from the container that they describe."""

import json
import sys
from pathlib import Path

file = Path(sys.argv[sys.argv.index("--bundle") + 1], "config.json")
container = json.loads(file.read_text())
# Device rules need no controller under cgroup v2, and they keep a pod from a GPU that it was not given.
container["linux"]["resources"] = {"devices": container["linux"].get("resources", {}).get("devices", [])}
file.write_text(json.dumps(container))
