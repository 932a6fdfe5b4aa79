from decimal import Decimal

import pytest

from freeride_api.quantity import GIB, format_bytes, parse_bytes, parse_quantity, parse_seconds


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("4Gi", 4 * GIB),
        ("1.5Gi", 3 * GIB // 2),
        ("4G", 4 * 10**9),
        ("4e9", 4 * 10**9),
        ("1k", 1000),
        (123, 123),
    ],
)
def test_memory_is_read_as_kubernetes_reads_it(text, amount):
    assert parse_bytes(text) == amount


@pytest.mark.parametrize("text", ["500m", "4GB", "4gi", "4K", "-1Gi", "", "Gi", "4 Gi"])
def test_what_is_not_memory_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="like 4Gi"):
        parse_bytes(text)


def test_cpu_may_be_a_fraction_a_number_or_millicores():
    assert [parse_quantity(each) for each in ("250m", 0.25, 2)] == [Decimal("0.25"), Decimal("0.25"), 2]


def test_amounts_are_written_short():
    assert [format_bytes(each) for each in (10 * GIB, 5 * GIB // 4, 100 << 20, 0)] == [
        "10Gi",
        "1.25Gi",
        "100Mi",
        "0",
    ]


def test_durations_are_read_as_kubernetes_reads_them():
    assert [parse_seconds(each) for each in ("500ms", "5m", "1h30m", "1.5s")] == [0.5, 300, 5400, 1.5]


@pytest.mark.parametrize("text", ["", "500", "1d", "5 m", "-1s"])
def test_what_is_not_a_duration_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="like 500ms"):
        parse_seconds(text)
