"""The lines of a text file, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from freeride_workloads.errors import InputError

MAX_LINE_CHARACTERS = 65_536
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PAR1")
# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, counted from 1, and without its end."""
    number = 0
    try:
        with ExitStack() as stack:
            stream: io.BufferedReader | gzip.GzipFile = stack.enter_context(path.open("rb"))
            if stream.peek(8).startswith(_GZIP):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            start = stream.peek(8)
            if start.startswith(_OTHER_ARCHIVES):
                raise InputError(f"{path}: is an archive or a spreadsheet; save it as text, plain or gzipped")
            encoding = next((name for marks, name in _ENCODINGS.items() if start.startswith(marks)), "utf-8")
            text = stack.enter_context(io.TextIOWrapper(stream, encoding, errors="surrogateescape"))
            while line := text.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number}: is over {MAX_LINE_CHARACTERS:,} characters long"
                    )
                if "\0" in line:
                    raise InputError(f"{path}, line {number}: is not text; save the file as UTF-8")
                yield number, (line if line.isascii() else _tidied(line)).rstrip("\n\x1a")
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise InputError(
            f"{path}, after line {number}: is cut short or damaged ({error}); copy it again"
        ) from error
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error


def _tidied(line: str) -> str:
    try:
        line.encode()
    except UnicodeEncodeError:
        # Not UTF-8, so most likely what a spreadsheet on Windows saves.
        line = line.encode(errors="surrogateescape").decode("cp1252", errors="backslashreplace")
    return line.lstrip("\ufeff")
