import json
import subprocess
import sys

PROGRAM = """
import logging
from freeride_sidecar.cluster import logs
logs.configure("warning")
logging.getLogger("part").info("unseen")
logging.getLogger("part").warning("two\\nlines", extra={"path": logs})
logging.getLogger("part").error("failed", exc_info=ValueError("cause"))
"""


def test_each_record_is_one_line_of_json_with_its_extras():
    lines = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True).stderr
    warning, error = map(json.loads, lines.splitlines())
    assert warning.keys() == {"timestamp", "severity", "logger", "message", "path"}
    assert (warning["severity"], warning["logger"], warning["message"]) == ("warning", "part", "two\nlines")
    assert error["exception"] == "ValueError: cause"
