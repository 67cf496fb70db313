#!/usr/bin/env python3
"""Time each server from its start to the first token of a short prompt, with the model in the page cache."""

import argparse
import shlex
import statistics
import time
from pathlib import Path

from engines import TETRAD
from serving import add_peers, serving, stream


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    add_peers(parser)
    parser.add_argument("--tetrad", default=TETRAD)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    commands = {"tetrad": [args.tetrad, "serve", "--context", "4096"]}
    commands |= {name: [*shlex.split(command), "-c", "4096", "-m"] for name, command in args.peer}

    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(args.rounds):
        for name, command in commands.items():
            with args.model.open("rb", buffering=0) as file:
                while file.read(1 << 22):
                    pass
            began = time.perf_counter()
            with serving([*command, str(args.model), "--threads", args.threads]) as url:
                seconds[name].append(stream(url, 1, 32, 2).times[0] - began)
    for name, times in seconds.items():
        print(f"{name:10} {statistics.median(times):5.1f} s (from {min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main()
