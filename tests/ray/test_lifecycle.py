"""Replicas that die, come and go, and a trial that cannot start or is stopped."""

import os
import re
import select
import signal
import socket
import subprocess
import time

import openai
import pytest
from fleet import (
    HERE,
    PATIENCE,
    RAY_BIN,
    Prompter,
    Trial,
    endless,
    parent_of,
    ray_environment,
    replica_of,
    servers,
    wait_for,
)
from serving import HI


@pytest.fixture
def prompter(tmp_path_factory):
    prompter = Prompter(tmp_path_factory.mktemp("p"))
    yield prompter
    prompter.release.set()


def answering(trial):
    """The replicas that take requests. Any other would leave a request for it to one of these."""
    return {replica_of(trial.request("/health", None, {"Tetrad-Replica": name})) for name in servers()}


def test_a_killed_replica_fails_only_its_own_requests_and_is_replaced(model, prompter):
    with Trial(model, "--program", prompter.program) as trial:
        client = trial.client()
        for part, process_of in {"actor": parent_of, "server": lambda pid: pid}.items():
            (victim, pid), (survivor, _) = servers().items()
            there = {"Tetrad-Replica": victim}
            stored = client.responses.create(model="tiny", input="Hi", extra_headers=there)
            doomed, spared = endless(client, f"{part} 1", victim), endless(client, "", survivor)
            silent = trial.send("/v1/responses", {"input": f"forever {part} 2"}, there)
            next(doomed)
            wait_for(lambda part=part: prompter.count(part) == 2)

            os.kill(process_of(pid), signal.SIGKILL)
            with pytest.raises(openai.APIConnectionError):
                list(doomed)
            refusal = trial.receive(silent, 503)
            assert "the replica ended" in refusal.json["error"]["message"]
            wait_for(lambda victim=victim: victim not in servers())

            for number in range(10):
                assert client.responses.create(model="tiny", input=f"Hi {number}").output_text == "Norwick."
            with pytest.raises(openai.BadRequestError, match="send the whole conversation"):
                client.responses.create(model="tiny", input="Hi", previous_response_id=stored.id)
            wait_for(lambda: len(answering(trial)) == 2)
            metrics = trial.request("/metrics", None, {"Tetrad-Replica": survivor}).text
            assert re.search(r"^vllm:num_requests_running\S* 1$", metrics, re.MULTILINE)
            assert next(spared).choices[0].finish_reason is None
            spared.close()
            assert prompter.count(part) == 2, "a request was tried again"

        trial.process.kill()
        trial.process.wait()


def test_a_silent_replica_holds_up_no_other_and_a_hung_server_is_replaced(model, prompter):
    with Trial(model, "--program", prompter.program) as trial:
        (victim, pid), (survivor, _) = servers().items()
        there = {"Tetrad-Replica": victim}
        os.kill(parent_of(pid), signal.SIGSTOP)
        time.sleep(11)  # Ray trusts a replica's last queue length for 10 s
        waiting = [trial.send("/health", None, there) for _ in range(16)]
        for _ in range(4):
            assert replica_of(trial.request("/health", None, {"Tetrad-Replica": survivor})) == survivor
        assert not select.select([connection.sock for connection in waiting], [], [], 0)[0]
        os.kill(parent_of(pid), signal.SIGCONT)
        assert {replica_of(trial.receive(connection)) for connection in waiting} == {victim}

        os.kill(pid, signal.SIGSTOP)
        assert "the replica ended" in trial.request("/api/tags", None, there, status=503).json["error"]
        wait_for(lambda: victim not in servers() and len(answering(trial)) == 2)


def test_an_unhealthy_replica_is_replaced_and_no_request_waits_for_ever(model, prompter):
    with Trial(model, "--program", prompter.program, "--replicas", 1) as trial:
        (broken,) = servers()
        assert (
            trial.request("/v1/completions", {"prompt": "break down"}, status=500).json["error"]["code"]
            == "device_error"
        )
        wait_for(lambda: servers() and broken not in servers())
        assert replica_of(trial.chat(HI)) != broken

        # Now no replacement can start.
        prompter.program.unlink()
        os.kill(*servers().values(), signal.SIGKILL)
        wait_for(lambda: trial.logged("must be tetrad's path"))
        assert "no replica is ready" in trial.request("/api/tags", status=503).json["error"]


def test_a_long_queue_adds_a_replica(model, prompter):
    with Trial(model, "--program", prompter.program, "--replicas", 1, "--max-replicas", 2, "--parallel", 1) as trial:
        (first,) = servers()
        streams = [endless(trial.client()) for _ in range(3)]
        wait_for(lambda: len(answering(trial)) == 2)
        assert replica_of(trial.chat(HI)) != first
        for stream in streams:
            stream.close()


def test_ctrl_c_lets_the_running_requests_end(model, prompter):
    with Trial(model, "--program", prompter.program) as trial:
        stream = trial.client().responses.create(model="tiny", input="slowly", stream=True)
        wait_for(lambda: prompter.count("slowly"))
        trial.interrupt()
        wait_for(lambda: list(servers()) == [replica_of(stream.response)])
        prompter.release.set()
        assert list(stream)[-1].response.output_text == "Norwick."
        assert trial.process.wait(PATIENCE) == 0


def test_a_second_ctrl_c_drops_them(model, prompter):
    with Trial(model, "--program", prompter.program, "--replicas", 1) as trial:
        stream = endless(trial.client())
        trial.interrupt()
        wait_for(lambda: trial.logged("a second signal"))
        trial.interrupt()
        with pytest.raises(openai.APIConnectionError):
            list(stream)
        assert trial.process.wait(PATIENCE) == 130


def test_a_server_dies_with_its_owner_even_without_ray(model):
    script = (
        "import os, sys\n"
        "from tetrad.ray.process import ServerProcess\n"
        "from tetrad.ray.settings import Settings\n"
        "ServerProcess(Settings(model=sys.argv[1], threads=1).command('one'), print, print)\n"
        "os.kill(os.getpid(), 9)\n"
    )
    try:
        assert subprocess.run([RAY_BIN / "python", "-c", script, model], timeout=PATIENCE).returncode == -signal.SIGKILL
        wait_for(lambda: not servers())
    finally:
        HERE.kill_processes()


def refusal(*args, status=1):
    with ray_environment() as env:
        command = [RAY_BIN / "tetrad-ray", *map(str, args)]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
        wait_for(lambda: not HERE.processes())
    assert result.returncode == status, result.stderr
    return result.stderr.splitlines()[-1]


def test_bad_settings_are_refused_before_ray_starts(model):
    assert "--api-key KEY, or --no-auth" in refusal(model, "--host", "0.0.0.0")
    assert "--replicas: " in refusal(model, "--replicas", 0, status=2)
    assert "must be at least the fewest, 2" in refusal(model, "--max-replicas", 1, status=2)
    assert "--memory: it must be a size" in refusal(model, "--memory", "plenty", status=2)
    assert "Ray names the replicas" in refusal(model, "--instance=a", status=2)
    assert "MODEL must come before --context" in refusal("--context", 512, model, status=2)
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        assert "choose another --port" in refusal(model, "--port", taken.getsockname()[1])


def test_the_port_is_held_while_ray_starts(model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    with ray_environment() as env:
        command = [RAY_BIN / "tetrad-ray", model, f"--port={address[1]}"]
        trial = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
        try:
            wait_for(lambda: len(HERE.processes()) > 1)
            with socket.socket() as other, pytest.raises(OSError, match="in use"):
                other.bind(address)
            # A server that names the port can still take it.
            with socket.create_server(address):
                message = trial.communicate(timeout=PATIENCE)[1].splitlines()[-1]
            assert re.fullmatch("error: Ray's proxy did not start .*Failed to bind.* another --port or --host", message)
        finally:
            HERE.kill_processes()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--context=0", "--context is"),
        ("--program=/missing/tetrad", "must be tetrad's path"),
        ("--memory=100T", "lower --memory"),
        ("--gpus=64", "lower --gpus"),
    ],
)
def test_replicas_that_cannot_start_end_the_trial(model, flags, words):
    message = refusal(model, flags)
    assert message.startswith("error: ")
    assert words in message


def test_a_missing_model_gets_the_servers_own_message(tmp_path):
    missing = tmp_path / "missing.gguf"
    alone = subprocess.run([RAY_BIN / "tetrad", "serve", missing], capture_output=True, text=True)
    assert str(missing) in alone.stderr
    assert refusal(missing) == alone.stderr.strip()
