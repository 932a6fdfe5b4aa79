"""Image folders as people keep them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import SAMPLEFORMAT, TiffImageFile

from freeride_workloads.errors import InputError

MAX_PIXELS = 80_000_000
_WHITES = (1, 2**8 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def find_images(folder: Path, say: Callable[[str], None]) -> list[Path]:
    """Every image under the folder, relative to it and sorted."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot read the image folder: {error.strerror}")

    images: list[Path] = []
    strays: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        folders[:] = [name for name in folders if not _is_hidden(name) and not _leads_back(here / name)]
        for name in names:
            if not _is_hidden(name):
                path = here.relative_to(folder) / name
                (images if path.suffix.lower() in _SUFFIXES else strays).append(path)
    if not images:
        raise InputError(f"{folder}: holds no images; they must end in {', '.join(sorted(_SUFFIXES))}")
    if strays:
        say(f"skipping {len(strays)} file(s) not named as images, such as {folder / min(strays)}")
    return sorted(images)


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(folder.samefile(parent) for parent in folder.absolute().parents)


def open_rgb(path: Path) -> Image.Image:
    """The picture as a viewer shows it: upright, in 8-bit RGB, with white behind what is transparent."""
    too_large = InputError(f"{path}: has more than {MAX_PIXELS:,} pixels; scale it down")
    try:
        with Image.open(path) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise too_large
            image = ImageOps.exif_transpose(stored)
            if image.mode in ("I", "F") and isinstance(stored, TiffImageFile):
                unsigned = image.mode == "I" and stored.tag_v2.get(SAMPLEFORMAT, (1,))[0] == 1
                image = _from_32_bits(numpy.asarray(image), unsigned, path)
            return _in_rgb(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{path}: cannot read the image: {cause}; replace or remove it") from error


def _from_32_bits(values: NDArray[Any], unsigned: bool, path: Path) -> Image.Image:
    """Such a file does not say which value is white, so take the first usual one that fits."""
    values = values.view(numpy.uint32) if unsigned else values
    least, most = float(values.min()), float(values.max())
    whites = _WHITES if values.dtype.kind == "f" else _WHITES[1:]
    for white in whites:
        # Filters overshoot a little. And under a wrong white, the picture would come out black.
        overshoot = white / 20 if values.dtype.kind == "f" else 0
        if least >= -overshoot and most <= white + overshoot and (most >= white / 32 or white == whites[0]):
            scaled = values.astype(numpy.float32) * (255 / white)
            return Image.fromarray(scaled.clip(0, 255).round().astype(numpy.uint8))
    raise InputError(
        f"{path}: has 32-bit values from {least:g} to {most:g}, so which is white is unclear; "
        "save it with 8 or 16 bits"
    )


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey instead of scaling it.
        image = Image.fromarray((numpy.asarray(image).clip(0, 0xFFFF) >> 8).astype(numpy.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def pixels_of(image: Image.Image) -> torch.Tensor:
    """Bytes, as (channels, height, width)."""
    return torch.from_numpy(numpy.array(image)).permute(2, 0, 1)
