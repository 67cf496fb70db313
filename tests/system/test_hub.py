"""pull and list, against a mock of the Hub and beside the official client."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import checkpoints
import pytest
from command import BINARY, Terminal, refusal, tetrad
from mock_hub import COMMIT, REPOSITORY, contents, digest

FIRST_SHARD = "model-00000-of-00001.safetensors"
UNNEEDED = {"README.md": b"# Model", "original/model.safetensors": b"again", "metal/model.bin": b"and again"}
ANSWER = ("Hi", "--max-tokens", 2)


@pytest.fixture
def hub(hub):
    hub.files |= UNNEEDED
    return hub


@pytest.fixture
def cache():
    return Path(os.environ["HF_HOME"]) / "hub/models--maker--Model"


def pull():
    return Path(tetrad("pull", REPOSITORY).stdout.strip())


def official_client(code):
    return subprocess.check_output([sys.executable, "-c", f"import huggingface_hub as hub; {code}"], text=True).strip()


def test_pull_fetches_only_what_is_needed_and_only_once(hub, folder, cache):
    assert pull() == cache / "snapshots" / COMMIT
    assert contents(pull()) == contents(folder)
    assert sorted(name for name, _ in hub.downloads()) == sorted(contents(folder))


def test_run_downloads_once_and_then_needs_no_network(hub):
    tetrad("run", REPOSITORY, *ANSWER)
    hub.requests.clear()
    tetrad("run", REPOSITORY.upper(), *ANSWER)
    tetrad("run", f"https://huggingface.co/{REPOSITORY}", *ANSWER)
    assert hub.requests == []
    assert tetrad("list").stdout.splitlines()[1].split()[:2] == [REPOSITORY, "gpt_oss"]


def test_the_cache_is_shared_with_the_official_client(hub, folder):
    official_client(f"hub.hf_hub_download('{REPOSITORY}', '{FIRST_SHARD}')")
    assert REPOSITORY not in tetrad("list").stdout
    snapshot = pull()
    assert [name for name, _ in hub.downloads()].count(FIRST_SHARD) == 1
    found = official_client(f"print(hub.hf_hub_download('{REPOSITORY}', 'config.json', local_files_only=True))")
    assert Path(found) == snapshot / "config.json"
    assert official_client("print(hub.scan_cache_dir().warnings)") == "[]"


def test_a_gguf_repository_gives_its_best_file_with_all_its_parts(hub, small_model, tmp_path):
    first = checkpoints.write_gguf(tmp_path / "my model-MXFP4.gguf", small_model, tensors_per_part=20)
    parts = {f"sub/{name}": content for name, content in contents(tmp_path, "*.gguf").items()}
    hub.files = {"model-Q4_K_M.gguf": b"no", "model-F16.gguf": b"no"} | parts
    assert pull().name == first.name
    assert sorted(name for name, _ in hub.downloads()) == sorted(parts)
    tetrad("run", REPOSITORY, *ANSWER, env={"HF_HUB_OFFLINE": "1"})


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_killed_download_never_passes_for_whole_and_resumes(hub, folder, cache, honours_ranges):
    release = threading.Event()
    hub.on_large_body, hub.after_large_body = lambda body: body[:50_000], release.wait
    partial = cache / "blobs" / f"{digest(FIRST_SHARD, hub.files[FIRST_SHARD])}.incomplete"
    with subprocess.Popen([BINARY, "pull", REPOSITORY], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (partial.exists() and partial.stat().st_size == 50_000):
            time.sleep(0.01)
        process.kill()
    release.set()
    assert REPOSITORY not in tetrad("list").stdout
    assert "HF_HUB_OFFLINE" in refusal("run", REPOSITORY, *ANSWER, env={"HF_HUB_OFFLINE": "1"})
    hub.on_large_body, hub.honours_ranges = lambda body: body, honours_ranges
    assert contents(pull()) == contents(folder)
    assert [first for name, first in hub.downloads() if name == FIRST_SHARD] == [None, "bytes=50000-"]


def test_cut_connections_and_a_busy_server_are_retried(hub, folder):
    hub.statuses = [(503,), (429,)]
    hub.on_large_body = lambda body: body[:200_000]
    assert contents(pull()) == contents(folder)
    assert (FIRST_SHARD, "bytes=200000-") in hub.downloads()


def test_a_damaged_download_is_discarded(hub, folder, cache):
    hub.on_large_body = lambda body: body[:-1] + bytes([body[-1] ^ 1])
    assert f"{FIRST_SHARD} of {REPOSITORY} arrived damaged" in refusal("pull", REPOSITORY)
    blob = cache / "blobs" / digest(FIRST_SHARD, hub.files[FIRST_SHARD])
    assert not list(blob.parent.glob(blob.name + "*"))
    hub.on_large_body = lambda body: body
    blob.with_suffix(".incomplete").write_bytes(b"left by a crash")
    assert contents(pull()) == contents(folder)


def test_two_pulls_at_once_download_each_file_once(hub, folder):
    with ThreadPoolExecutor() as pool:
        for snapshot in [pool.submit(pull) for _ in range(3)]:
            assert contents(snapshot.result()) == contents(folder)
    assert len(hub.downloads()) == len(contents(folder))


def test_the_token_goes_to_the_hub_and_not_to_storage(hub):
    home = Path(os.environ["HF_HOME"])
    home.mkdir()
    (home / "token").write_bytes(b"hf_secret\r\n")
    pull()
    for _, path, headers in hub.requests:
        assert headers.get("Authorization") == (None if path.startswith("/storage/") else "Bearer hf_secret")


def test_a_terminal_shows_progress(hub):
    hub.pause_midway = 0.5
    terminal = Terminal("pull", REPOSITORY)
    terminal.read_until(f"% {FIRST_SHARD}: ")
    terminal.read_until(COMMIT)
    assert terminal.status() == 0


def test_refusals(hub):
    assert "was not found" in refusal("pull", "maker/other")
    assert "no name on the Hub" in refusal("pull", "../../etc")
    hub.statuses = [(403, {"X-Error-Code": "GatedRepo"})]
    assert "HF_TOKEN" in refusal("pull", REPOSITORY)
    hub.statuses = [(500,)] * 4
    assert "HTTP 500" in refusal("pull", REPOSITORY)
    hub.files["config.json"] = json.dumps({"model_type": "bert"}).encode()
    assert 'architecture "bert"' in refusal("pull", REPOSITORY)
    assert not [name for name, _ in hub.downloads() if name.endswith(".safetensors")]
    hub.files = {"../../escape.gguf": b"x"}
    assert "a path within the repository" in refusal("pull", REPOSITORY)
    hub.files = {"model-Q4_K_M.gguf": b"x"}
    assert f"{REPOSITORY}/model-Q4_K_M.gguf is truncated" in refusal("pull", REPOSITORY)
    hub.files = {"pytorch_model.bin": b"x", "config.json": b"{}"}
    assert "has no GGUF file, no safetensors weights" in refusal("pull", REPOSITORY)


def test_weights_are_not_downloaded_for_nothing(hub, gguf_file):
    assert "--memory leaves 1.0 MiB" in refusal("run", REPOSITORY, *ANSWER, "--memory", "1M")
    assert (
        tetrad("tokenize", REPOSITORY, stdin="a").stdout
        == tetrad("tokenize", REPOSITORY, stdin="a", env={"HF_HUB_OFFLINE": "1"}).stdout
    )
    hub.files["tokenizer.json"] = b'{"model": {"type": "Unigram"}}'
    assert "Unigram" in refusal("pull", REPOSITORY)
    hub.files = {"m-Q8_0.gguf": gguf_file.read_bytes(), "m.imatrix.gguf": b"x"}
    assert "--memory leaves 1.0 MiB" in refusal(
        "run", f"https://huggingface.co/{REPOSITORY}/tree/main", *ANSWER, "--memory", "1M"
    )
    assert (
        tetrad("tokenize", f"{REPOSITORY}:Q8_0", stdin="ab").stdout == tetrad("tokenize", gguf_file, stdin="ab").stdout
    )
    assert not [name for name, _ in hub.downloads() if name.endswith((".safetensors", ".gguf"))]


def test_if_missing_asks_the_hub_only_once(hub, folder):
    path = tetrad("pull", "--if-missing", REPOSITORY).stdout
    assert contents(Path(path.strip())) == contents(folder)
    hub.requests.clear()
    assert tetrad("pull", "--if-missing", REPOSITORY).stdout == path
    assert not hub.requests


def test_pull_replaces_a_cached_file_that_has_been_damaged(hub, folder):
    with (pull() / FIRST_SHARD).open("r+b") as file:
        file.write(bytes(4096))
    assert "download it again" in refusal("run", REPOSITORY, *ANSWER)
    assert contents(pull()) == contents(folder)
