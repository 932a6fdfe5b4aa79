"""The lines of a text file, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from freeride_workloads.errors import InputError

MAX_LINE_CHARACTERS = 65_536
_COMPRESSIONS: dict[bytes, Callable[[io.BufferedReader], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# zip and Office, Zstandard, LZ4, 7-Zip, RAR, Parquet, PDF, older Office, tar, and gzip once more
_NOT_TEXT = (
    rb"PK\x03\x04|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a|PAR1\x15|%PDF-|\xd0\xcf\x11\xe0"
    rb"|.{257}ustar( {2})?\x00|\x1f\x8b"
)
# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}


@contextmanager
def unpacked(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed. A fault in reading them is an InputError."""
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(path.open("rb"))
            for start, unpack in _COMPRESSIONS.items():
                if re.match(start, stream.peek(10)):
                    stream = stack.enter_context(io.BufferedReader(unpack(stream)))
                    break
            if re.match(_NOT_TEXT, stream.peek(265), re.DOTALL):
                raise InputError(
                    f"{path}: is an archive, a spreadsheet or a document; save it as text, plain or gzipped"
                )
            yield stream
    except (EOFError, zlib.error, lzma.LZMAError, UnicodeError, OSError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path}: cannot read it: {error.strerror}") from error
        raise InputError(f"{path}: is cut short or damaged ({error}); copy it again") from error


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, counted from 1, and without its end."""
    number = 0
    with unpacked(path) as stream:
        start = stream.peek(8)
        encoding = next((name for marks, name in _ENCODINGS.items() if start.startswith(marks)), "utf-8")
        with io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
            while line := text.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number}: is over {MAX_LINE_CHARACTERS:,} characters long"
                    )
                if "\0" in line:
                    raise InputError(f"{path}, line {number}: is not text; save the file as UTF-8")
                yield number, (line if line.isascii() else _tidied(line)).rstrip("\n\x1a")


def _tidied(line: str) -> str:
    try:
        line.encode()
    except UnicodeEncodeError:
        # Not UTF-8, so most likely what a spreadsheet on Windows saves.
        line = line.encode(errors="surrogateescape").decode("cp1252", errors="backslashreplace")
    return line.lstrip("\ufeff")
