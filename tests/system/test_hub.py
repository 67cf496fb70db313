"""pull and list, against a mock of the Hub and beside the official client."""

import json
import os
import resource
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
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


def failed_pull(**options):
    """The last message, which may follow those about retries."""
    result = tetrad("pull", REPOSITORY, status=1, timeout=120, **options)
    assert REPOSITORY not in tetrad("list").stdout
    return result.stderr.splitlines()[-1]


def ranges_asked(hub):
    return [span for name, span in hub.downloads() if name == FIRST_SHARD]


def cut_after(size):
    return lambda handler: handler.send_part(size)


def answer(*reply):
    return lambda handler: handler.reply(*reply)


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
    assert ranges_asked(hub) == [None, "bytes=50000-"]


def test_cut_connections_and_a_busy_server_are_retried(hub, folder):
    hub.statuses = [(503,), (429,)]
    hub.on_large_body = lambda body: body[:200_000]
    assert contents(pull()) == contents(folder)
    assert (FIRST_SHARD, "bytes=200000-") in hub.downloads()


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, lambda: {"Retry-After": 2}, 2),
        (503, lambda: {"Retry-After": formatdate(time.time() + 3, usegmt=True)}, 1.5),
        (429, lambda: {"RateLimit": '"resolvers";r=0;t=2'}, 2),
    ],
    ids=["seconds", "date", "rate limit"],
)
def test_the_wait_that_a_server_asks_for_is_kept(hub, folder, status, headers, seconds):
    times = []

    def refuse(handler):
        times.append(time.monotonic())
        handler.reply(status, headers())

    hub.faults, hub.after_large_body = [refuse], lambda: times.append(time.monotonic())
    assert f"answered HTTP {status} for {FIRST_SHARD}" in tetrad("pull", REPOSITORY).stderr
    assert times[1] - times[0] >= seconds
    assert contents(pull()) == contents(folder)


def test_a_wait_past_the_limit_is_left_to_the_user(hub):
    hub.statuses = [(429, {"Retry-After": 311})]
    assert "try again in 311 s, or set HF_TOKEN" in refusal("pull", REPOSITORY, timeout=120)


def test_a_server_that_keeps_failing_costs_nothing_that_has_arrived(hub, folder):
    hub.faults = [cut_after(50_000), *(answer(status) for status in (408, 502, 500))]
    assert "HTTP 500" in failed_pull()
    assert contents(pull()) == contents(folder)
    assert ranges_asked(hub) == [None] + ["bytes=50000-"] * 4


def test_a_login_page_in_place_of_the_listing_is_named(hub):
    hub.statuses = [(200, {}, b"\n<!DOCTYPE html>")] * 4
    assert "a login page" in failed_pull()


def test_a_login_page_does_not_replace_what_has_arrived(hub, folder):
    hub.faults = [answer(200, {}, b"<html>"), cut_after(50_000), *[answer(200, {}, b"<html>" * 10_000)] * 3]
    assert "a login page" in failed_pull()
    assert contents(pull()) == contents(folder)
    assert ranges_asked(hub) == [None, None] + ["bytes=50000-"] * 4


@pytest.mark.parametrize("start", [40_000, 60_000])
def test_a_range_that_starts_elsewhere_is_not_appended(hub, folder, start):
    content = hub.files[FIRST_SHARD]
    span = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
    hub.faults = [cut_after(50_000), answer(206, span, content[start:])]
    assert contents(pull()) == contents(folder)


def test_a_stalled_transfer_is_taken_up_again(hub, folder):
    def stall_midway(handler):
        handler.send_part(1000)
        handler.stall()

    hub.faults = [stall_midway, lambda handler: handler.stall()]
    tetrad("pull", REPOSITORY, env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"}, timeout=100)
    assert ranges_asked(hub) == [None, "bytes=1000-", "bytes=1000-"]
    assert contents(pull()) == contents(folder)


@pytest.mark.heavy
def test_a_host_that_never_finishes_connecting_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"HF_ENDPOINT": f"https://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        start = time.monotonic()
        assert "check the network" in refusal("pull", REPOSITORY, env=env | {"HF_HUB_DOWNLOAD_TIMEOUT": "3600"})
        assert time.monotonic() - start >= 10


def test_a_host_that_is_briefly_out_of_reach_is_tried_again(hub, folder):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "check the network" in refusal("pull", REPOSITORY, env={"HF_ENDPOINT": address})
        hub.faults = [answer(302, {"Location": address})]
        assert contents(pull()) == contents(folder)


def test_a_refusal_without_end_is_not_read(hub):
    def refuse(handler):
        handler.reply(403, {"Content-Length": 1 << 60})
        while True:
            handler.wfile.write(b"no" * 100)
            time.sleep(0.01)

    hub.faults = [refuse]
    assert "HTTP 403" in failed_pull()


@pytest.mark.linux
def test_a_disk_that_fills_up_keeps_what_has_arrived(hub, folder):
    started = threading.Event()

    def fill_the_disk(handler):
        started.wait()
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (70_000, 70_000))
        handler.send_file(FIRST_SHARD)

    hub.faults = [fill_the_disk]
    with subprocess.Popen([BINARY, "pull", REPOSITORY], stderr=subprocess.PIPE, text=True) as process:
        started.set()
        assert "File too large; make room" in process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert REPOSITORY not in tetrad("list").stdout
    assert contents(pull()) == contents(folder)
    assert ranges_asked(hub) == [None, "bytes=70000-"]


def test_a_limit_on_the_size_of_files_is_found_before_the_download(hub):
    most = len(hub.files[FIRST_SHARD]) - 1
    assert "ulimit -f" in failed_pull(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)))
    assert hub.weights_downloaded() == []


def test_a_cache_without_links_is_shared_too(hub, folder, cache, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", "1")
    official_client(f"hub.hf_hub_download('{REPOSITORY}', '{FIRST_SHARD}')")
    assert contents(pull()) == contents(folder)
    assert sorted(name for name, _ in hub.downloads()) == sorted(contents(folder))
    assert not [path for path in cache.rglob("*") if path.is_symlink() or path.parent.name == "blobs"]
    with (pull() / FIRST_SHARD).open("r+b") as file:
        file.write(bytes(4096))
    assert contents(pull()) == contents(folder)
    assert official_client("print(hub.scan_cache_dir().warnings)") == "[]"


@pytest.mark.parametrize("value", ["~", "$HOME/a", "${HOME}/$LEAF/$NOT_SET/${LEAF/$"])
def test_the_cache_is_where_the_official_client_looks(hub, monkeypatch, tmp_path, value):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", value)
    monkeypatch.setenv("LEAF", "leaf")
    assert pull().parents[2] == Path(official_client("import huggingface_hub.constants as c; print(c.HF_HUB_CACHE)"))


@pytest.mark.parametrize(
    "env",
    [
        {"HUGGING_FACE_HUB_TOKEN": "hf_old"},
        {"HUGGING_FACE_HUB_TOKEN": "hf_old", "HF_TOKEN": "hf_new"},
        {"HF_TOKEN": "hf_new", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "True"},
    ],
)
def test_the_token_and_the_encoding_are_the_official_clients(hub, monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    official_client(f"hub.get_hf_file_metadata(hub.hf_hub_url('{REPOSITORY}', '{FIRST_SHARD}'))")
    pull()
    theirs, ours, *_ = (
        {k.lower(): v for k, v in headers.items()} for method, _, headers in hub.requests if method == "HEAD"
    )
    for name in ("authorization", "accept-encoding"):
        assert ours.get(name) == theirs.get(name)


def test_a_repository_whose_git_hashes_are_sha256(hub, folder):
    hub.commit, hub.git_hash = "c0" * 32, "sha256"
    assert contents(pull()) == contents(folder)
    assert pull().name == hub.commit
    assert len(hub.downloads()) == len(contents(folder))


@pytest.mark.parametrize("host", ["server", "storage"])
def test_a_small_file_behind_an_absolute_redirect(hub, folder, monkeypatch, host):
    """A mirror sends its clients on to the Hub in this way."""
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    hub.small_files_at = f"http://127.0.0.1:{getattr(hub, host).server_port}"
    assert contents(pull()) == contents(folder)
    tokens = {headers.get("Authorization") for _, path, headers in hub.requests if path.startswith("/small/")}
    assert tokens == {"Bearer hf_secret" if host == "server" else None}


def test_a_server_that_states_no_lengths(hub, folder):
    hub.states_lengths, hub.faults = False, [cut_after(50_000)]
    assert contents(pull()) == contents(folder)
    assert ranges_asked(hub) == [None, "bytes=50000-"]


def test_a_blob_that_is_a_link_into_the_store_of_all_repositories(hub, folder, cache):
    blob = (pull() / FIRST_SHARD).resolve()
    shared = cache.parent / "blobs/ab" / ("ab" * 32)
    shared.parent.mkdir(parents=True)
    blob.symlink_to(os.path.relpath(blob.rename(shared), blob.parent))
    assert (pull() / FIRST_SHARD).resolve() == shared
    shared.unlink()
    assert contents(pull()) == contents(folder)
    assert ranges_asked(hub) == [None, None]


def test_the_offline_switch_of_transformers(hub):
    assert "TRANSFORMERS_OFFLINE forbids" in refusal("pull", REPOSITORY, env={"TRANSFORMERS_OFFLINE": "1"})
    assert hub.requests == []
    tetrad("pull", REPOSITORY, env={"TRANSFORMERS_OFFLINE": "1", "HF_HUB_OFFLINE": "0"})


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
    hub.statuses = [(403, {"X-Error-Code": "GatedRepo"})]
    withheld = {"HF_TOKEN": "hf_good", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in refusal("pull", REPOSITORY, env=withheld)
    hub.statuses = [(402, {"X-Error-Code": "EgressLimitReached"})]
    assert "allowance of downloads" in refusal("pull", REPOSITORY)
    hub.statuses = [(401,)]
    assert "hf auth login" in refusal("pull", REPOSITORY, env={"HF_TOKEN": "hf_expired"})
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


def test_a_certificate_that_is_not_trusted_is_refused_with_the_way_to_trust_it(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    made = ["-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, "-subj", "/CN=127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", *made], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), True) as server, ThreadPoolExecutor() as pool:
        server.settimeout(60)
        pool.submit(server.accept)
        env = {"HF_ENDPOINT": f"https://127.0.0.1:{server.getsockname()[1]}", "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        assert "set CURL_CA_BUNDLE" in refusal("pull", REPOSITORY, env=env)
