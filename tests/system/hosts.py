"""Two hosts on one machine: network namespaces that a veth pair joins to each other and to nothing else.

with two_hosts() as (first, second):
    subprocess.run([*first.prefix, "curl", second.address])
"""

import contextlib
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

NETWORK = "10.77.0.0/24"
INTERFACE = "wire"  # on both hosts
ADDRESSES = ("10.77.0.1", "10.77.0.2")


@dataclass(frozen=True)
class Host:
    """Its name is its address, so that the name resolves. Files and process ids are the machine's."""

    address: str
    keeper: int  # the process that keeps its namespaces open

    @property
    def prefix(self):
        """What goes before a command to run it on this host. The command keeps its process id, and is root there."""
        return ["nsenter", f"--target={self.keeper}", "--user", "--net", "--uts", "--preserve-credentials", "--"]

    def run(self, *command, timeout=300, **options):
        """The output of a command that must succeed."""
        command = [*self.prefix, *map(str, command)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def processes(self):
        """The ids of the processes on this host, apart from its keeper."""
        here = _network_of(self.keeper)
        ids = (int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
        return [pid for pid in ids if here and pid != self.keeper and _network_of(pid) == here]

    def kill_processes(self):
        """As a power cut would. Daemons that have left their parents end too."""
        while processes := self.processes():
            for pid in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def _network_of(pid):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")


@contextlib.contextmanager
def _host(address, unshare):
    # The line says that the namespaces exist. The keeper ends with its input, and so with this process.
    command = [*unshare, "--net", "--uts", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not keeper.stdout.readline():
            pytest.skip("this system allows no user namespaces")
        host = Host(address, keeper.pid)
        try:
            yield host
        finally:
            host.kill_processes()


@contextlib.contextmanager
def two_hosts():
    """Gives two `Host`s, and kills what still runs on them at the end. It needs no privileges."""
    with (
        _host(ADDRESSES[0], ["unshare", "--map-root-user"]) as first,
        _host(ADDRESSES[1], [*first.prefix, "unshare"]) as second,
    ):
        first.run("ip", "link", "add", INTERFACE, "type", "veth", "peer", "name", INTERFACE, "netns", second.keeper)
        for host in (first, second):
            host.run("hostname", host.address)
            steps = f"address add {host.address}/24 dev {INTERFACE}\nlink set {INTERFACE} up\nlink set lo up\n"
            host.run("ip", "-batch", "-", input=steps)
        yield first, second
