import os

import numpy
import pytest
import torch
from PIL import Image


@pytest.fixture(autouse=True)
def alone_on_one_core(monkeypatch):
    """No sidecar, no checkpoints and no GPU unless a test asks, and a single thread."""
    for name in [name for name in os.environ if name.startswith("FREERIDE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def pictures(tmp_path):
    """Two classes of six noisy pictures: bright above, and bright on the left."""
    random = numpy.random.default_rng(0)
    for name, bright in (("above", numpy.s_[:20]), ("left", numpy.s_[:, :24])):
        (tmp_path / "pictures" / name).mkdir(parents=True)
        for index in range(6):
            pixels = random.integers(0, 100, (40, 48, 3), dtype=numpy.uint8)
            pixels[bright] += 150
            Image.fromarray(pixels).save(tmp_path / "pictures" / name / f"{index}.png")
    return tmp_path / "pictures"


@pytest.fixture
def refusal(capsys):
    """Runs a program that must refuse its input, and gives what it said."""

    def refused(program, *arguments):
        with pytest.raises(SystemExit) as ended:
            program.main([str(argument) for argument in arguments])
        assert ended.value.code == 2
        return capsys.readouterr().err

    return refused
