import time


def until(condition, what="the condition", seconds=60):
    """The first true value of `condition`."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value
