import pytest

from freeride_operator.options import parse_options
from freeride_operator.settings import Settings


def test_the_flags_defaults_are_the_settings_own():
    assert parse_options(["--namespace=system"]).settings == Settings()


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--side-memory-limit=8GB", "like 4Gi"),
        ('--side-tolerations={"key": "a"}', "not a list of tolerations"),
        ("--training-price=0", "must be above 0"),
        ("--backend=amd", "--backend"),
    ],
)
def test_a_bad_flag_is_refused_with_the_remedy(capsys, flag, words):
    with pytest.raises(SystemExit):
        parse_options(["--namespace=system", flag])
    assert words in capsys.readouterr().err
