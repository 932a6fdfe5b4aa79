"""A YAML file's objects, read field by field so that each error names its place."""

import difflib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import yaml

from freeride_cli.errors import UserError

Value = TypeVar("Value")

_MOST_BYTES = 4 << 20
_UNPASSABLE = re.compile("[\0\ud800-\udfff]")
_TYPO_LIKENESS = 0.8
_KINDS = {
    dict: "a mapping",
    list: "a list",
    str: "text, in quotes",
    int: "a whole number",
    bool: "true or false",
}


@dataclass(frozen=True)
class Fields:
    """One mapping of a manifest. A field that is null counts as absent."""

    values: dict[Any, Any]
    source: str  # the file, and the object in it
    path: str = ""

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def refuse(self, name: str, problem: str) -> NoReturn:
        raise UserError(f"{self.source}: {self.path}{name} {problem}")

    def text(self, name: str, default: str | None = None) -> str:
        """Without a default, it is required."""
        if default is None and name not in self:
            self.refuse(name, "is missing")
        return self._checked(name, self.values[name], str) if name in self else default or ""

    def flag(self, name: str) -> bool:
        return name in self and self._checked(name, self.values[name], bool)

    def number(self, name: str, least: int, most: int) -> int | None:
        if name not in self:
            return None
        if not least <= (value := self._checked(name, self.values[name], int)) <= most:
            self.refuse(name, f"is {value}; it must be from {least} to {most}")
        return value

    def parsed(self, name: str, parse: Callable[[str, str], Value]) -> Value | None:
        """`parse` takes the field's full name, for its errors, and the text."""
        if name not in self:
            return None
        value = self.values[name]
        return parse(
            f"{self.source}: {self.path}{name}", str(value) if type(value) is int else self.text(name)
        )

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        if name in self and self.text(name) not in choices:
            self.refuse(name, f"is {self.text(name)!r}; use {' or '.join(choices)}")
        return self.text(name, "") or None

    def child(self, name: str) -> "Fields":
        values = self._checked(name, self.values[name], dict) if name in self else {}
        return Fields(values, self.source, f"{self.path}{name}.")

    def children(self, name: str) -> list["Fields"]:
        return [
            Fields(self._checked(place, value, dict), self.source, f"{self.path}{place}.")
            for place, value in self._members(name)
        ]

    def texts(self, name: str) -> list[str]:
        return [self._checked(place, value, str) for place, value in self._members(name)]

    def others(self, known: Collection[str]) -> list[str]:
        """The fields besides these. One that is nearly one of them is refused as a typo."""
        others = [str(name) for name in self.values if name not in known]
        for name in others:
            for meant in difflib.get_close_matches(name, known, 1, _TYPO_LIKENESS):
                self.refuse(name, f"is not a field; did you mean {meant}?")
        return others

    def _members(self, name: str) -> list[tuple[str, object]]:
        values = self._checked(name, self.values[name], list) if name in self else []
        return [(f"{name}[{number}]", value) for number, value in enumerate(values)]

    def _checked(self, name: str, value: Any, kind: type[Value]) -> Value:
        if type(value) is not kind:
            self.refuse(name, f"must be {_KINDS[kind]}")
        if kind is str and _UNPASSABLE.search(str(value)):
            self.refuse(name, "holds a character that no program can be given; remove it")
        return value


def read(path: Path) -> list[Fields]:
    """Each document of the file, and each item of a List."""
    source = f"--side-file {path}"
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"{source}: cannot read it ({error.strerror})") from None
    if len(content) > _MOST_BYTES:
        raise UserError(f"{source}: it has over {_MOST_BYTES >> 20}Mi; name a SideTask's manifest")
    found = []
    for number, document in enumerate(_parse(content, source), start=1):
        if isinstance(document, dict):
            fields = Fields(document, source)
            found += fields.children("items") if document.get("kind") == "List" else [fields]
        elif document is not None:
            raise UserError(f"{source}: document {number} is not a Kubernetes object; name a manifest")
    return found


def _parse(content: bytes, source: str) -> list[object]:
    if pasted := re.search(rb"^ *\xc2\xa0", content, re.MULTILINE):
        number = content.count(b"\n", 0, pasted.start()) + 1
        raise UserError(f"{source}: line {number} is indented by no-break spaces; use plain ones")
    if content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        content = content.replace(b"\t", b" ")  # JSON may be indented by tabs, and has none in its strings
    try:
        return list(yaml.safe_load_all(content))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = (
            "it has a tab; YAML is indented by spaces" if "'\\t'" in str(error.problem) else error.problem
        )
        raise UserError(f"{source}: {line}{problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{source}: it is not plain text; save it as UTF-8") from None
    except (RecursionError, ValueError) as error:  # as for a date that does not exist
        raise UserError(f"{source}: it cannot be read as YAML ({error})") from None
