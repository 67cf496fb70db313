"""The real Ray. `make test-ray` installs it, and runs these under tools/isolated.sh."""

import os
import socket

import pytest
from fleet import HERE
from serving_fixtures import model, served  # noqa: F401


@pytest.fixture(autouse=True, scope="session")
def _isolated():
    """The namespace must be these tests' alone, since they end whatever runs in it."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or "RAY_BIN" not in os.environ or HERE.processes():
        pytest.skip("Ray runs only where it can reach nothing else; use `make test-ray`")
