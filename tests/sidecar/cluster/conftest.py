import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def directory():
    # pytest's own paths can be too long for a socket.
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)
