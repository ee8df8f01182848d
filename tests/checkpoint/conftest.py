import socket

import pytest

from tests.checkpoint.loopback import Hub


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "cache") as server:
        yield server


@pytest.fixture
def unreachable(hub):
    with socket.socket() as reserved:  # bound, so it is ours, but not listening
        reserved.bind(("127.0.0.1", 0))
        yield hub.env | {"HF_ENDPOINT": f"http://127.0.0.1:{reserved.getsockname()[1]}"}
