import pytest

from freeride import Checkpoints


def read(checkpoints):
    found = []
    return checkpoints.load(lambda path: found.append(path.read_text())), found


def test_the_latest_checkpoint_is_the_one_read_and_the_only_one_kept(tmp_path):
    checkpoints = Checkpoints(tmp_path / "new")
    assert read(checkpoints) == (0, [])
    for steps in (5, 9):
        checkpoints.save(lambda path, steps=steps: path.write_text(f"after {steps}"), steps)
    assert read(checkpoints) == (9, ["after 9"])
    assert len(list((tmp_path / "new").iterdir())) == 1


def test_a_checkpoint_that_is_cut_short_leaves_the_previous_one(tmp_path):
    def full_disk(path):
        path.write_text("hal")
        raise OSError("no space left")

    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(lambda path: path.write_text("whole"), 1)
    with pytest.raises(OSError, match="no space"):
        checkpoints.save(full_disk, 2)
    (tmp_path / ".partial-of-a-killed-task").mkdir()
    assert read(checkpoints) == (1, ["whole"])


@pytest.mark.parametrize(
    ("meta", "error"),
    [('{"format": 1, "steps": 4}', None), ('{"format": 2, "steps": 4}', "upgrade"), ("{", "damaged")],
)
def test_format_1_opens_and_what_cannot_be_read_is_named(tmp_path, meta, error):
    folder = tmp_path / "checkpoint-00000003"
    folder.mkdir()
    (folder / "meta.json").write_text(meta)
    (folder / "state").write_text("state")
    if error is None:
        assert read(Checkpoints(tmp_path)) == (4, ["state"])
    else:
        with pytest.raises(ValueError, match=f"checkpoint-00000003.*{error}"):
            read(Checkpoints(tmp_path))
