"""Labelled images: a folder for each class, perhaps inside a folder for each split."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from freeride_workloads import images
from freeride_workloads.errors import InputError

_SPLIT = re.compile(
    r"(\w+[-_ ])?(?:(?P<train>train(ing)?)|val(id(ation)?)?|test(ing)?|dev|eval(uation)?)"
    r"([-_ ]?(set|data|images|\d+))?",
    re.IGNORECASE,
)


def find_samples(folder: Path, say: Callable[[str], None]) -> tuple[list[str], list[tuple[Path, int]]]:
    """The names of the classes, and each image with the number of its class."""
    found = images.find_images(folder, say)
    if split := _training_split(folder, found):
        say(f"{folder} is divided into splits; training on {folder / split} alone")
        folder, found = folder / split, [path.relative_to(split) for path in found if path.parts[0] == split]
    filed = [path for path in found if len(path.parts) > 1]
    inner = _inner_folders(filed)
    if len(inner) < 2:
        raise InputError(
            f"{folder}: needs two or more classes, each a folder of images, as in {folder}/cat/1.jpg"
        )
    if len(filed) < len(found):
        say(f"skipping {len(found) - len(filed)} image(s) that are in no class's folder")
    names = sorted(inner)
    if len(shared := sorted(set.intersection(*inner.values()))) > 1:
        say(
            f"taking {names[0]}, {names[1]} and their like as the classes; if those are {shared[0]} and "
            f"{shared[1]}, which each of them holds, pass --data {folder / names[0]}"
        )
    labels = {name: label for label, name in enumerate(names)}
    return names, [(folder / path, labels[path.parts[0]]) for path in filed]


def digest(folder: Path, samples: Sequence[tuple[Path, int]]) -> int:
    """Changes with the images' names and sizes, but not when their folder is copied or moved."""
    found = 0
    for path, _ in samples:
        size = path.stat().st_size if path.exists() else 0  # a broken link is named when it is read
        found = zlib.crc32(b"%s %d" % (bytes(path.relative_to(folder)), size), found)
    return found


def _inner_folders(found: Sequence[Path]) -> dict[str, set[str]]:
    inner = defaultdict[str, set[str]](set)
    for path in found:
        if len(path.parts) > 1:
            inner[path.parts[0]].update(path.parts[1:-1][:1])
    return inner


def _training_split(folder: Path, found: Sequence[Path]) -> str | None:
    """Beside `car` and `ship`, `train` is a class. Beside `val`, or alone, it is not."""
    inner = _inner_folders(found)
    splits = {name: match for name in inner if (match := _SPLIT.fullmatch(name))}
    training = [name for name, match in splits.items() if match["train"]]
    only_splits = len(splits) == len(inner)
    if len(training) == 1 and (only_splits or (len(splits) > 1 and inner[training[0]])):
        return training[0]
    if only_splits and len(splits) > 1 and all(inner.values()):
        raise InputError(f"{folder}: holds the splits {', '.join(sorted(splits))}; pass --data one of them")
    return None
