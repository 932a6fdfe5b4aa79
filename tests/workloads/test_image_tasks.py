import errno
import os

import numpy
import pytest
import torch
import torchvision
from PIL import ExifTags, Image

from freeride_workloads import class_folders, images, networks, resnet18, resnet50, vgg19, watermark
from freeride_workloads.errors import InputError

GREY = numpy.arange(6 * 8, dtype=numpy.uint8).reshape(6, 8) * 5


def train(program, output, *arguments):
    program.main([str(argument) for argument in ("--output", output, *arguments)])
    return torch.load(output)


def mark(source, output, *arguments):
    watermark.main([str(argument) for argument in ("--data", source, "--output", output, *arguments)])


@pytest.mark.parametrize("form", ["L", "LA", "P", "RGBA", "CMYK", "16-bit", "rotated"])
def test_an_image_reads_the_same_however_it_was_saved(tmp_path, form):
    path = tmp_path / ("image.tif" if form == "CMYK" else "image.png")
    if form == "16-bit":
        Image.fromarray(GREY.astype(numpy.uint16) * 257).save(path)
    elif form == "rotated":
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        Image.fromarray(numpy.rot90(GREY)).save(path, exif=exif)
    else:
        Image.fromarray(GREY).convert(form).save(path)
    assert numpy.array_equal(images.open_rgb(path), numpy.stack([GREY] * 3, axis=2))


@pytest.mark.parametrize(
    ("kind", "white"),
    [
        ("float32", 1),
        ("float32", 255),
        ("float32", 65535),
        ("int32", 255),
        ("int32", 65535),
        ("int32", 2**31 - 1),
    ],
)
def test_a_32_bit_tiff_reads_like_an_8_bit_one(tmp_path, kind, white):
    Image.fromarray((GREY * float(white) / 255).astype(kind)).save(tmp_path / "image.tif")
    assert numpy.array_equal(images.open_rgb(tmp_path / "image.tif"), numpy.stack([GREY] * 3, axis=2))


@pytest.mark.parametrize("values", [(-400, 900), (0, 300), (0, 3), (0, numpy.nan)])
def test_a_32_bit_tiff_on_an_unknown_scale_is_refused(tmp_path, values):
    Image.fromarray(numpy.array([values], dtype="float32")).save(tmp_path / "image.tif")
    with pytest.raises(InputError, match="which is white is unclear"):
        images.open_rgb(tmp_path / "image.tif")


def folders(root, names):
    for name in names.split():
        (root / name).mkdir(parents=True)
        (root / name / "0.png").touch()
    return root


@pytest.mark.parametrize(
    ("layout", "classes", "notice"),
    [
        ("train/cat train/dog val/cat val/dog", "train/cat train/dog", "splits"),
        ("Training/cat Training/dog test samples", "Training/cat Training/dog", "splits"),
        ("seg_train/cat seg_train/dog seg_test/cat", "seg_train/cat seg_train/dog", "splits"),
        ("train/cat train/dog", "train/cat train/dog", "splits"),
        ("car train", "car train", ""),
        ("invalid valid", "invalid valid", ""),
        ("a/cat a/dog b/cat b/dog", "a b", "if those are cat and dog"),
    ],
)
def test_splits_are_not_taken_for_classes(tmp_path, layout, classes, notice):
    said = []
    names, samples = class_folders.find_samples(folders(tmp_path, layout), said.append)
    expected = [tmp_path / name for name in classes.split()]
    assert names == [path.name for path in expected]
    assert all(path.is_relative_to(expected[label]) for path, label in samples)
    assert notice in "".join(said) and bool(said) == bool(notice)


@pytest.mark.parametrize(
    ("layout", "cause"), [("train test", "two or more classes"), ("val/cat test/cat", "holds the splits")]
)
def test_splits_that_give_no_classes_are_refused(tmp_path, refusal, layout, cause):
    assert cause in refusal(resnet18, "--data", folders(tmp_path, layout))


def test_what_is_transparent_reads_as_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert images.open_rgb(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)


def test_an_image_past_the_limit_is_refused(pictures, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match=r"0\.png: has more than 100 pixels"):
        images.open_rgb(pictures / "left" / "0.png")


@pytest.mark.parametrize("program", [resnet18, resnet50, vgg19])
def test_a_classifier_learns_a_folder(tmp_path, pictures, program):
    result = train(program, tmp_path / "model.pt", "--data", pictures)
    assert result["last_loss"] < result["first_loss"] / 2
    assert (result["classes"], result["generated"]) == (["above", "left"], False)
    getattr(networks, program.__name__.rpartition(".")[2])(2, full_size=False).load_state_dict(
        result["model"]
    )


def test_a_full_size_model_loads_into_torchvision(tmp_path):
    result = train(resnet18, tmp_path / "model.pt", "--size", "full", "--batch", 2, "--steps", 1)
    torchvision.models.resnet18(num_classes=len(result["classes"])).load_state_dict(result["model"])
    assert result["generated"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_stray_files_and_loader_workers_do_not_change_the_model(tmp_path, pictures):
    clean = train(resnet18, tmp_path / "clean.pt", "--data", pictures, "--steps", 3)
    for stray in ("notes.txt", "left/Thumbs.db", "left/._0.png", ".git/a.png", "__MACOSX/left/0.png"):
        (pictures / stray).parent.mkdir(parents=True, exist_ok=True)
        (pictures / stray).write_text("no image")
    (pictures / "empty").mkdir()
    (pictures / "left" / "loop").symlink_to(pictures)
    messy = train(resnet18, tmp_path / "messy.pt", "--data", pictures, "--steps", 3, "--workers", 1)
    torch.testing.assert_close(messy["model"], clean["model"], rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_classifier_names_a_broken_image(pictures, refusal, workers):
    broken = pictures / "left" / "3.png"
    broken.write_bytes(broken.read_bytes()[:200])
    said = refusal(resnet18, "--data", pictures, "--workers", workers)
    assert f"{broken}: cannot read the image" in said
    assert "Traceback" not in said


def test_a_classifier_needs_a_folder_for_each_class(pictures, refusal):
    assert "two or more classes" in refusal(resnet18, "--data", pictures / "left")
    assert "No such file" in refusal(resnet18, "--data", pictures / "missing")


def test_the_watermark_agrees_with_pillow(tmp_path, pictures):
    original = images.open_rgb(pictures / "left" / "0.png").resize((960, 800))
    original.save(pictures / "large.PNG")
    mark(pictures, tmp_path / "marked", "--longest-side", 480, "--text", "© Sample")

    expected = original.resize((480, 400), Image.Resampling.BILINEAR).convert("RGBA")
    unmarked = numpy.array(expected.convert("RGB"), dtype=int)
    stamp = watermark.draw_mark("© Sample")
    stamp = stamp.resize((120, round(stamp.height * 120 / stamp.width)), Image.Resampling.BILINEAR)
    stamp.putalpha(stamp.getchannel("A").point(lambda alpha: round(alpha / 2)))
    expected.alpha_composite(stamp, (480 - stamp.width, 400 - stamp.height))

    marked = numpy.array(Image.open(tmp_path / "marked" / "large.PNG"), dtype=int)
    assert numpy.abs(marked - numpy.array(expected.convert("RGB"))).max() <= 3
    assert numpy.abs(marked - unmarked).max() > 50


def test_the_watermark_keeps_names_and_formats_and_never_enlarges(tmp_path, pictures):
    Image.new("L", (1, 3)).save(pictures / "tiny.jpeg")
    mark(pictures, tmp_path / "marked")
    assert images.find_images(tmp_path / "marked", print) == images.find_images(pictures, print)
    with Image.open(tmp_path / "marked" / "tiny.jpeg") as tiny:
        assert (tiny.format, tiny.size) == ("JPEG", (1, 3))


def test_a_name_may_be_as_long_as_names_can_be(tmp_path, pictures, refusal):
    (pictures / "above" / "0.png").rename(pictures / ("a" * 251 + ".png"))
    mark(pictures, tmp_path / "marked")
    assert images.find_images(tmp_path / "marked", print) == images.find_images(pictures, print)
    assert "too long" in refusal(resnet18, "--output", tmp_path / ("a" * 256))


def test_the_watermark_names_an_image_that_it_cannot_write_and_does_the_rest(tmp_path, pictures, refusal):
    (tmp_path / "marked" / "above" / "0.png").mkdir(parents=True)
    assert "0.png: cannot write" in refusal(watermark, "--data", pictures, "--output", tmp_path / "marked")
    assert sum(path.is_file() for path in (tmp_path / "marked").rglob("*")) == 11


def test_results_are_written_where_nothing_can_be_renamed(tmp_path, pictures, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "replace", unsupported)
    mark(pictures, tmp_path / "marked")
    assert sorted(os.listdir(tmp_path / "marked" / "left")) == sorted(os.listdir(pictures / "left"))
    assert images.open_rgb(tmp_path / "marked" / "left" / "0.png").size == (48, 40)


def test_the_watermark_names_a_broken_image_and_does_the_rest(tmp_path, pictures, refusal):
    (pictures / "above" / "0.png").write_text("no image")
    said = refusal(watermark, "--data", pictures, "--output", tmp_path / "marked")
    assert f"{pictures / 'above' / '0.png'}: cannot read the image" in said
    assert len(list((tmp_path / "marked").rglob("*.png"))) == 11


@pytest.mark.parametrize("place", [".", "marked", ".."])
def test_the_watermark_never_writes_among_the_originals(pictures, refusal, place):
    assert "originals" in refusal(watermark, "--data", pictures, "--output", pictures / place)


def test_the_watermark_refuses_text_that_its_font_cannot_draw(pictures, refusal):
    assert "no '水'" in refusal(watermark, "--text", "a 水")
    assert "cannot read the font" in refusal(watermark, "--font", pictures / "left" / "0.png")


def test_the_images_digest_follows_their_contents_and_not_their_folder(pictures):
    def digest(folder):
        return class_folders.digest(folder, class_folders.find_samples(folder, print)[1])

    before = digest(pictures)
    moved = pictures.rename(pictures.with_name("moved"))
    assert digest(moved) == before
    Image.new("RGB", (48, 40)).save(moved / "left" / "0.png")
    assert digest(moved) != before
