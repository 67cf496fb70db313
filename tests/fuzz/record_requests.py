"""A pytest plugin that saves each request of a test as a seed, under the folder that TETRAD_FUZZ_SEEDS names."""

import hashlib
import json
import os
import re
from pathlib import Path

import pytest
from serving import Endpoint

TARGETS = {"/v1/messages": "anthropic", "/api/": "ollama", "/v2": "triton", "": "openai"}
LARGEST_BYTES = 8000


@pytest.fixture(autouse=True)
def _record(monkeypatch):
    send = Endpoint.send

    def record(self, path, body=None, headers=None, method=None):
        json_bytes = (headers or {}).get("Inference-Header-Content-Length", "")
        place = f"harmony {method or ('GET' if body is None else 'POST')} {path} {json_bytes}\n"
        seed = place.encode() + (body if isinstance(body, bytes) else json.dumps(body).encode())
        seed = re.sub(rb"resp_\w{32}", b"resp_stored", seed)
        target = next(target for prefix, target in TARGETS.items() if path.startswith(prefix))
        if len(seed) <= LARGEST_BYTES:
            Path(os.environ["TETRAD_FUZZ_SEEDS"], target, hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        return send(self, path, body, headers, method)

    monkeypatch.setattr(Endpoint, "send", record)
