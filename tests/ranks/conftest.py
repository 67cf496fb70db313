"""One model on several ranks of real MPI. `make test` runs these under tools/isolated.sh."""

import socket
import subprocess

import pytest
from command import BINARY


@pytest.fixture(autouse=True, scope="session")
def _isolated():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("MPI runs only where it can reach nothing else; use `make test`")
    if "libmpi.so" not in subprocess.check_output(["ldd", BINARY], text=True):
        pytest.skip("the build has no Open MPI")
