"""Plays the kubelet: runs the manifest's commands with the image's variables, and sends its probes."""

import copy
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import yaml
from command import BINARY
from kubernetes import client
from mock_hub import MockHub, contents
from serving import HI, Endpoint, wait_for

ROOT = Path(__file__).parents[2]
OBJECTS = {item["kind"]: item for item in yaml.safe_load_all((ROOT / "deploy/kubernetes/tetrad.yaml").read_text())}
TEMPLATE = OBJECTS["StatefulSet"]["spec"]["template"]
POD = TEMPLATE["spec"]
(PULL,), (SERVER,) = POD["initContainers"], POD["containers"]
PORTS = {port["name"]: port["containerPort"] for port in SERVER["ports"]}
POD_ADDRESS = "127.0.0.2"  # which a server that listened only on 127.0.0.1 would not answer at
FROM_CLUSTER = {"metadata.namespace": "team", "api-key": "s3cret"}

DOCKERFILE = (ROOT / "deploy/docker/Dockerfile").read_text().replace("\\\n", "")
# The last instruction of each kind.
IMAGE = dict(line.split(" ", 1) for line in DOCKERFILE.splitlines() if line[:1].isupper())


def check_schema(item):
    getattr(client, "V1" + item["kind"]).model_validate(item, by_alias=True, by_name=False)


@pytest.mark.parametrize("item", OBJECTS.values(), ids=OBJECTS)
def test_the_manifests_follow_the_schemas(item):
    check_schema(item)


def test_the_schemas_catch_a_slip():
    for slip in ({"livenesProbe": {}}, {"liveness_probe": {}}, {"livenessProbe": {"periodSeconds": "5"}}):
        item = copy.deepcopy(OBJECTS["StatefulSet"])
        item["spec"]["template"]["spec"]["containers"][0] |= slip
        with pytest.raises(ValueError, match="livenes"):
            check_schema(item)


def test_the_parts_fit_together():
    labels = TEMPLATE["metadata"]["labels"]
    assert OBJECTS["Service"]["spec"]["selector"] == labels
    assert OBJECTS["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert PORTS[OBJECTS["Service"]["spec"]["ports"][0]["targetPort"]] == int(IMAGE["EXPOSE"])
    assert IMAGE["USER"] == "{runAsUser}:{runAsGroup}".format(**POD["securityContext"]) != "0:0"
    (claim,) = OBJECTS["StatefulSet"]["spec"]["volumeClaimTemplates"]
    assert SERVER["volumeMounts"] == [{"name": claim["metadata"]["name"], "mountPath": IMAGE["VOLUME"]}]


def test_the_image_has_the_programs_libraries():
    needed = re.findall(r"NEEDED.*\[(.*)\]", subprocess.check_output(["readelf", "-d", BINARY], text=True))
    needed = [name for name in needed if not name.startswith("libmpi")]  # the image is built without it
    if "VERSION_CODENAME=bookworm" not in Path("/etc/os-release").read_text():
        pytest.skip("the image's packages are those of Debian 12")
    owners = subprocess.check_output(["dpkg", "-S", *(f"*/{name}" for name in needed)], text=True)
    base = {"libc6", "libgcc-s1", "libstdc++6"}
    assert set(re.findall(r"^([^:]+):\w+: ", owners, re.MULTILINE)) - base <= set(IMAGE["RUN"].split())


def test_the_build_finds_its_files(tmp_path):
    patterns = (ROOT / "deploy/docker/Dockerfile.dockerignore").read_text().splitlines()
    for name in (pattern[1:] for pattern in patterns if pattern.startswith("!")):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    # Ninja's dry run misses no source, and takes no minutes.
    (build,) = re.findall(r"^RUN (cmake .*)", DOCKERFILE, re.MULTILINE)
    subprocess.run(
        build.replace("&&", "-DCMAKE_SUPPRESS_REGENERATION=ON &&") + " -- -n", shell=True, cwd=tmp_path, check=True
    )


def launch(container, volume, **replaced):
    """The arguments of `subprocess.run` for a container: as its user, with no capabilities."""
    env = dict(pair.split("=") for pair in IMAGE["ENV"].replace(IMAGE["VOLUME"], str(volume)).split())
    for variable in container["env"]:
        source = variable.get("valueFrom", {})
        name = source.get("fieldRef", {}).get("fieldPath") or source.get("secretKeyRef", {}).get("key")
        env[variable["name"]] = FROM_CLUSTER[name] if name else variable["value"]
    env |= {"PATH": f"{Path(BINARY).parent}:{os.environ['PATH']}", "HOME": str(volume)} | replaced
    args = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], argument) for argument in container["args"]]
    user = ["unshare", "--map-user={runAsUser}".format(**POD["securityContext"])]
    return {"args": [*user, *json.loads(IMAGE["ENTRYPOINT"]), *args], "env": env}


def probe(name):
    target = SERVER[name]["httpGet"]
    connection = http.client.HTTPConnection(POD_ADDRESS, PORTS[target["port"]], timeout=60)
    try:
        connection.request("GET", target["path"])
        return connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()


def test_a_pod_pulls_serves_and_drains(model, tmp_path):
    hub = MockHub(contents(model))
    pull = launch(PULL, tmp_path, TETRAD_MODEL=hub.repository, HF_ENDPOINT=hub.url)
    subprocess.run(**pull, check=True)
    hub.close()
    subprocess.run(**pull, check=True)

    serve = launch(SERVER, tmp_path, TETRAD_MODEL=hub.repository)
    health_check = {"args": IMAGE["HEALTHCHECK"].partition("CMD ")[2], "env": serve["env"], "shell": True}
    assert subprocess.run(**health_check).returncode != 0
    pod = subprocess.Popen(**serve)
    try:
        wait_for(lambda: pod.poll() is not None or probe("startupProbe"))
        assert probe("readinessProbe")
        assert probe("livenessProbe")
        assert subprocess.run(**health_check).returncode == 0

        service, key = Endpoint(PORTS["http"]), {"x-api-key": FROM_CLUSTER["api-key"]}
        service.chat(status=401)
        service.chat(HI, key | {"Host": "other.example"}, status=403)
        for host in ("tetrad", "tetrad.team", "tetrad.team.svc", "tetrad.team.svc.cluster.local"):
            service.chat(HI, key | {"Host": f"{host}:8080"}, max_tokens=1)

        # The server has this request's head, and waits for its body.
        body = json.dumps({"messages": HI, "max_tokens": 4}).encode()
        with socket.create_connection((POD_ADDRESS, PORTS["http"]), timeout=60) as running:
            head = "POST /v1/chat/completions HTTP/1.1\r\nHost: tetrad\r\nx-api-key: s3cret\r\nExpect: 100-continue"
            running.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode())
            replies = running.makefile("rb")
            assert b"100" in replies.readline()
            pod.terminate()
            wait_for(lambda: not probe("readinessProbe"))
            running.sendall(body)
            assert b'"finish_reason"' in replies.read()
            replies.close()
        assert pod.wait(120) == 0
    finally:
        pod.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_first_process_of_a_container(number, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(60)
        pull = launch(PULL, tmp_path, HF_ENDPOINT=f"http://127.0.0.1:{silent_hub.getsockname()[1]}")
        pull["args"][1:1] = ["--pid", "--kill-child"]
        container = subprocess.Popen(**pull)
        try:
            with silent_hub.accept()[0]:
                os.kill(int(subprocess.check_output(["pgrep", "-P", str(container.pid)])), number)
                assert container.wait(20) == 128 + number
        finally:
            container.kill()


def test_a_pod_with_an_empty_secret_does_not_serve(model, tmp_path):
    serve = launch(SERVER, tmp_path, TETRAD_MODEL=str(model), TETRAD_API_KEY="")
    assert "holds no key" in subprocess.run(**serve, capture_output=True, text=True, timeout=120).stderr
