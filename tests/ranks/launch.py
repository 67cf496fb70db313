"""Starts tetrad with Open MPI, on checkpoints whose heads four ranks can share."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import checkpoints
import numpy as np
from command import BINARY, tetrad
from serving import Server

TOKENS = np.random.default_rng(0).integers(0, checkpoints.VOCABULARY, 300).tolist()
PREFILL = 270
SIZES = {
    "gpt-oss": checkpoints.sizes(320, 448, 16, 4),
    "seed-oss": checkpoints.sizes(320, 736, 8, 4),
    "llama3": checkpoints.sizes(160, 150, 8, 4),  # its heads and its MLP end within a block
}
# MPI keeps memory to the end, which a sanitizer would call a leak.
MPIRUN = ["env", "ASAN_OPTIONS=detect_leaks=0", "HWLOC_COMPONENTS=-gl,-opencl", "mpirun", "--allow-run-as-root"]
MPIRUN += ["--oversubscribe", "--bind-to", "none"]
FOLDER = tempfile.TemporaryDirectory()


@functools.cache
def model(name):
    return checkpoints.write_folder(Path(FOLDER.name) / name, checkpoints.random_model(name, **SIZES[name]))


def flags(tensor, pipeline):
    return ("--tensor-parallel", tensor, "--pipeline-parallel", pipeline)


def mpirun(ranks):
    return [*MPIRUN, "-n", str(ranks)]


def refusal(launcher, *args, **options):
    """The one message that the job fails with, among those of mpirun."""
    result = tetrad(*args, launcher=launcher, status=1, **options)
    errors = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert result.stdout == ""
    assert len(errors) == 1, result.stderr
    return errors[0]


def pid_of(rank, candidates):
    for pid in candidates:
        if f"OMPI_COMM_WORLD_RANK={rank}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            return pid
    raise LookupError(rank)


class SharedServer(Server):
    """It is stopped as the guide says, through rank 0."""

    def __init__(self, path, tensor, pipeline, *args, launcher=(), **options):
        launcher = [*mpirun(tensor * pipeline), *launcher]
        super().__init__(path, *flags(tensor, pipeline), *args, launcher=launcher, **options)
        children = subprocess.check_output(["pgrep", "-P", str(self.process.pid), "-f", BINARY]).split()
        self.pids = [pid_of(rank, map(int, children)) for rank in range(tensor * pipeline)]

    def __exit__(self, failure, *_):
        if self.process.poll() is None:
            self.process.terminate() if failure else os.kill(self.pids[0], 15)
        status = self.process.wait(60)
        self.reader.join()
        print(*self.log[-60:], sep="")
        assert failure or self.killed or status == 0
