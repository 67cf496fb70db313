"""Other makers' clients against a live server. `make test` runs them under tools/isolated.sh."""

import json
import re
import socket
from pathlib import Path

import pytest
from serving import ARGUMENTS, ScriptedServer, answer, call
from serving_fixtures import model, scripted, served  # noqa: F401


@pytest.fixture(autouse=True, scope="session")
def _isolated():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("these clients run only where they can reach nothing else; use tools/isolated.sh")


def act(prompt):
    if "namespace functions" in prompt and "functions.get_tide to=assistant" not in prompt:
        return call()
    return answer(json.dumps(ARGUMENTS) if "# Response Formats" in prompt else "High water is at noon.")


@pytest.fixture
def server(model):  # noqa: F811
    """On the usual port. Its model uses a tool once if it has one, and then answers."""
    with ScriptedServer(model, "--port", 8080, "--alias", "gpt-oss-20b", "--strict-model", act=act) as running:
        yield running


def examples(page, language):
    """The code blocks of a page of the manual."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
