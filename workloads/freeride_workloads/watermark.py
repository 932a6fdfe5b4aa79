"""Image resize with a watermark, as a side task."""

import argparse
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional

from freeride_workloads import files, images, options, runner
from freeride_workloads.errors import InputError

_OPACITY = 0.5
_GENERATED_STEPS = 100
_FAULTS_LISTED = 20
_FONT_PIXELS = 96
_NOT_A_CHARACTER = "\uffff"


def _font_for(text: str, path: Path | None) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        font = ImageFont.truetype(path, _FONT_PIXELS) if path else ImageFont.load_default(_FONT_PIXELS)
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the font ({error}); name a TrueType or OpenType file"
        ) from error
    missing = bytes(font.getmask(_NOT_A_CHARACTER))
    for letter in text:
        if not letter.isspace() and bytes(font.getmask(letter)) == missing:
            raise InputError(f"the font has no {letter!r} for --text; pass a --font that has")
    return font


def draw_mark(text: str, font_path: Path | None = None) -> Image.Image:
    """White letters with a dark edge, which show on any picture, and a clear margin."""
    font = _font_for(text, font_path)
    _, _, width, height = ImageDraw.Draw(Image.new("RGBA", (1, 1))).textbbox((24, 0), text, font)
    mark = Image.new("RGBA", (int(width) + 24, int(height) + 24))
    ImageDraw.Draw(mark).text((24, 0), text, "white", font, stroke_width=4, stroke_fill="black")
    return mark


def _are_nested(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _resized(pictures: Tensor, height: int, width: int) -> Tensor:
    size = (max(height, 1), max(width, 1))
    return functional.interpolate(pictures, size, mode="bilinear", antialias=True)


class Watermark(runner.Workload):
    """Shrink images, and mark each in its lower right corner."""

    name = "watermark"

    @classmethod
    def add_options(cls, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--data", type=Path, metavar="DIR", help="a folder of images; default: generated")
        add("--output", type=Path, metavar="DIR", help="where to write them, under the same names")
        add("--text", default="FreeRide", help="the mark; default: FreeRide")
        add("--font", type=Path, metavar="FILE", help="default: Pillow's own, with basic Latin letters only")
        add("--longest-side", type=options.positive, metavar="PIXELS", default=1280, help="default: 1280")

    def read_input(self) -> None:
        folder, output = self.settings.data, self.settings.output
        if folder and not output:
            raise InputError("--data needs --output, a folder for the marked images")
        if folder and _are_nested(folder.resolve(), output.resolve()):
            raise InputError(
                f"{output}: results could mix with the originals; choose a folder beside {folder}"
            )
        if output:
            files.check_writable(output / ".probe")
        if not folder:
            self.say("no --data: marking generated input")
        self._drawn = draw_mark(self.settings.text, self.settings.font)
        self._names = [str(path) for path in images.find_images(folder, self.say)] if folder else []
        self._waiting = deque(self._names)
        self._written: set[str] = set()
        self._faults: dict[str, str] = {}

    def place(self) -> None:
        mark = images.pixels_of(self._drawn)[None].contiguous().to(self.device).float()
        opacity = mark[:, 3:] * (_OPACITY / 255)
        # Colour is weighted by opacity first, or scaling would blend in that of clear pixels.
        self._mark = torch.cat([mark[:, :3] * opacity, opacity], dim=1)
        self._fitted: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}
        if not self._names:
            batches, shape = (16, (8, 3, 1080, 1920)) if self.full_size else (1, (1, 3, 360, 640))
            self._generated = [
                torch.randint(256, shape, dtype=torch.uint8, device=self.device) for _ in range(batches)
            ]

    def _fitted_mark(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        """The mark's colour, and how much of the picture shows through. It spans a quarter of a side."""
        if (height, width) not in self._fitted:
            mark_height, mark_width = self._mark.shape[2:]
            scale = min(height / mark_height, width / mark_width) / 4
            mark = _resized(self._mark, round(mark_height * scale), round(mark_width * scale))
            self._fitted = {(height, width): (mark[:, :3], 1 - mark[:, 3:])}
        return self._fitted[height, width]

    def _process(self, pictures: Tensor, longest_side: int) -> Tensor:
        height, width = pictures.shape[2:]
        scale = min(1, longest_side / max(height, width))
        result = _resized(pictures.float(), round(height * scale), round(width * scale))
        colour, showing = self._fitted_mark(*result.shape[2:])
        result[:, :, -colour.shape[2] :, -colour.shape[3] :].mul_(showing).add_(colour)
        return result.round_().byte()

    def _process_generated(self, pictures: Tensor) -> Tensor:
        return self._process(pictures, min(self.settings.longest_side, pictures.shape[3] * 2 // 3))

    def advance(self) -> None:
        if not self._names:
            for pictures in self._generated:
                self._process_generated(pictures)
            return
        self._waiting = self._waiting or deque(self._names)
        name = self._waiting.popleft()
        try:
            picture = images.pixels_of(images.open_rgb(self.settings.data / name))
            marked = self._process(picture[None].to(self.device).contiguous(), self.settings.longest_side)
            self._write(marked[0], name)
        except InputError as error:
            # One file should not keep the rest from being done.
            self._faults[name] = str(error)
        else:
            self._written.add(name)

    def _write(self, picture: Tensor, name: str) -> None:
        path = self.settings.output / name
        image = Image.fromarray(picture.permute(1, 2, 0).contiguous().cpu().numpy())
        with files.replacing(path) as stream:
            image.save(stream, Image.registered_extensions()[path.suffix.lower()], quality=95)

    def is_complete(self) -> bool:
        return not self._waiting if self._names else self.done >= _GENERATED_STEPS

    def finish(self) -> None:
        if self._names:
            self.say(f"marked {len(self._written)} of {len(self._names)} images")
        elif self.settings.output:
            for index, picture in enumerate(self._process_generated(self._generated[0])):
                self._write(picture, f"generated-{index}.png")
        if self._faults:
            listed = "\n".join(list(self._faults.values())[:_FAULTS_LISTED])
            raise InputError(f"{len(self._faults)} image(s) could not be marked:\n{listed}")

    def identity(self) -> dict[str, object]:
        return {
            "image folder": str(self.settings.data),
            "output folder": str(self.settings.output),
            "text": self.settings.text,
            "longest side": self.settings.longest_side,
        }

    def state(self) -> dict[str, Any]:
        return {"written": list(self._written)}

    def restore(self, state: dict[str, Any]) -> None:
        # By name, not by position: files may have come and gone, and so may an output folder on a pod's disk.
        noted = set(state["written"])
        self._written = {
            name for name in self._names if name in noted and (self.settings.output / name).exists()
        }
        self._waiting = deque(name for name in self._names if name not in self._written)


def main(argv: Sequence[str] | None = None) -> None:
    runner.run(Watermark, argv)


if __name__ == "__main__":
    main()
