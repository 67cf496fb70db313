"""The image and the manifests, without an engine or a cluster. `make test-containers` runs these in isolation."""

import socket

import pytest
from serving_fixtures import model, served  # noqa: F401


@pytest.fixture(autouse=True, scope="session")
def _isolated():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("the pod listens on every address; use `make test-containers`")
