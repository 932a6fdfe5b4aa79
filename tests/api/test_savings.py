import subprocess
import sys

import pytest

from freeride_api.savings import Prices, cost_saving


def test_the_saving_is_the_side_works_price_less_the_extra_training_over_the_price_of_training_alone():
    # Training alone: 100 device-hours at 4. Beside it: one more device-hour, and 40 hours of side work at 1.
    saving = cost_saving(Prices(4, 1), side_seconds=40 * 3600, device_seconds=101 * 3600, time_increase=0.01)
    assert saving == pytest.approx((40 * 1 - 1 * 4) / (100 * 4))


def test_training_that_seems_to_have_sped_up_saves_nothing():
    assert cost_saving(Prices(), side_seconds=3, device_seconds=100, time_increase=-0.112) == pytest.approx(
        0.03
    )


@pytest.mark.parametrize("prices", [(0, 1), (1, -1), (float("nan"), 1)])
def test_impossible_prices_are_refused(prices):
    with pytest.raises(ValueError, match="price"):
        Prices(*prices)


def test_what_the_local_commands_use_needs_no_pydantic():
    program = (
        "import sys, freeride_api.savings, freeride_api.quantity, freeride_api.names, freeride_api.states;"
        " print(*sys.modules)"
    )
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "pydantic" not in modules
