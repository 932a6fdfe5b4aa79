"""Whose a checkpoint is: what tells one piece of work from another, and stays the same across restarts."""

import ast
import hashlib
import inspect
import os
import re
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from freeride import own_code
from freeride.fingerprints import fingerprint

DIRECTORY_VARIABLE = "FREERIDE_CHECKPOINT_DIR"
DIGEST_VARIABLE = "FREERIDE_TASK_DIGEST"
UID_VARIABLE = "FREERIDE_TASK_UID"
RESUME_CHANGED_VARIABLE = "FREERIDE_RESUME_CHANGED"

# Shells, launchers and libraries set these anew at each start, whatever the work.
_INCIDENTAL = re.compile(
    r"_|SHLVL|(OLD)?PWD|HOSTNAME|TMPDIR|\w*_(ADDR|PORT|IP|TOKEN|VISIBLE_DEVICES)"
    r"|(FREERIDE|TORCHELASTIC|CUDA_MPS|NVIDIA|KMP|__KMP|OMPI|PMIX|SSH|WANDB)_\w*"
)
_LAUNCHERS = ("multiprocessing.", "concurrent.futures.", "threading", "joblib.")
_CODE = frozenset({"template", "program", "working folder", "items"})


@dataclass(frozen=True)
class Owner:
    """A piece of work. Its parts are digests, since arguments and variables may hold secrets."""

    parts: Mapping[str, str]
    shell: str = field(default="", compare=False)  # the command that runs it among others, if one does

    @classmethod
    def of_process(cls) -> "Owner":
        root_command, root_variables = _task_root()
        parts = {
            "template": os.environ.get(DIGEST_VARIABLE, ""),
            "name": os.path.basename(sys.argv[0]),
            "program": _program(),
            "arguments": [*map(_without_pod_name, sys.argv[1:])],
            "working folder": os.getcwd(),
        }
        if root_command:
            for name, value in _variables(os.getpid()).items():
                if root_variables.get(name) != value and not _INCIDENTAL.fullmatch(name):
                    parts[f"variable {name}"] = _without_pod_name(value)
        shell = digest((_without_pod_name(root_command), parts["template"])) if root_command else ""
        return cls({name: digest(value) for name, value in parts.items()}, shell)

    def with_part(self, name: str, value: object) -> "Owner":
        return Owner({**self.parts, name: digest(value)}, self.shell)

    @property
    def key(self) -> str:
        return digest(sorted(self.parts.items()))

    def differences(self, other: "Owner") -> list[str]:
        return sorted(n for n in {*self.parts, *other.parts} if self.parts.get(n) != other.parts.get(n))

    def is_started_like(self, other: "Owner") -> bool:
        """Whether the two differ at most in their code and data."""
        return _CODE.issuperset(self.differences(other))

    def is_beside(self, other: "Owner") -> bool:
        """Whether one shell command runs both, as it does the trials of a loop."""
        return bool(self.shell) and self.shell == other.shell


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def resumes_changed() -> bool:
    return os.environ.get(RESUME_CHANGED_VARIABLE, "").lower() not in ("", "0", "false", "no")


def place_in_program() -> list[tuple[str, int]]:
    """The variables of the `for` loops around the caller, and the arguments that a worker was given.

    Counting calls would not do: a restarted program may skip the trials that have a result.
    """
    place = []
    for frame in own_code.frames():
        names = _loop_variables(frame.f_code.co_filename, frame.f_lineno)
        if frame.f_back and frame.f_back.f_globals.get("__name__", "").startswith(_LAUNCHERS):
            names += inspect.getargs(frame.f_code).args
        place += [(name, fingerprint(frame.f_locals[name])[0]) for name in names if name in frame.f_locals]
    return place


def _loop_variables(filename: str, line: int) -> list[str]:
    targets: list[ast.expr] = []
    for node in ast.walk(own_code.syntax(filename)):
        if isinstance(node, ast.For) and node.body[0].lineno <= line <= (node.end_lineno or 0):
            # On a loop's own first line, its variable is unset or left over.
            targets += [node.target] if line > node.lineno else []
        elif isinstance(node, ast.ListComp | ast.DictComp) and node.lineno <= line <= (node.end_lineno or 0):
            targets += [generator.target for generator in node.generators]
    return [name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)]


@cache
def _program() -> object:
    """The main file's content, which is the same wherever it is mounted; or the source given to `-c`."""
    try:
        return zlib.crc32(Path(getattr(sys.modules["__main__"], "__file__", "")).read_bytes())
    except OSError:
        return sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]


def _without_pod_name(text: str) -> str:
    """Each attempt has a new pod, and programs name their logs and runs after it."""
    pod = os.environ.get("HOSTNAME")
    return text.replace(pod, "$HOSTNAME") if pod and os.environ.get(UID_VARIABLE) else text


def _task_root() -> tuple[str, dict[str, str]]:
    """The command and variables of the oldest ancestor that was given our checkpoint folder."""
    root: tuple[str, dict[str, str]] = "", {}
    directory, pid = os.environ.get(DIRECTORY_VARIABLE), os.getppid()
    try:
        while directory and (variables := _variables(pid)).get(DIRECTORY_VARIABLE) == directory:
            root = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()), variables
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except OSError:  # it has just ended
        pass
    return root


def _variables(pid: int) -> dict[str, str]:
    """Those that the process started with, not what its libraries have set since."""
    try:
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:
        return {}
    return {name: value for name, _, value in (entry.partition("=") for entry in entries if entry)}
