"""One JSON object a line, with whatever a call passes as `extra`."""

import logging

from pythonjsonlogger.json import JsonFormatter


def configure(level: str) -> None:
    for name in ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"):
        logging.addLevelName(getattr(logging, name), name.lower())
    keys = {"levelname": "severity", "name": "logger", "exc_info": "exception"}
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=keys, timestamp=True))
    logging.basicConfig(level=level, handlers=[handler], force=True)
