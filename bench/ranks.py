#!/usr/bin/env python3
"""Time one process against as many cores' worth of ranks, in turns, and compare their speed and memory."""

import argparse
import shlex
import statistics
from typing import Any

from engines import TETRAD, describe_ratios, run_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model, or --synthetic=NAME after --")
    parser.add_argument("--tetrad", default=TETRAD)
    parser.add_argument("--mpirun", default="mpirun", help="with any flags")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each rank")
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=32)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    sizes = [f"--{name}={getattr(args, name)}" for name in ("prompt", "generate", "batch")]
    bench = [args.tetrad, "bench", args.model, *sizes, "--json"]
    on_ranks = [*shlex.split(args.mpirun), "-n", str(args.ranks), *bench, f"--threads={args.threads}"]
    commands = {
        "alone": [*bench, f"--threads={args.ranks * args.threads}"],
        "tensor": [*on_ranks, f"--tensor-parallel={args.ranks}"],
        "pipeline": [*on_ranks, f"--pipeline-parallel={args.ranks}"],
    }
    figures = {
        "prefill": "prefill_tokens_per_second",
        "decode": "decode_tokens_per_second",
        "memory": "peak_memory_bytes",
    }
    reports: dict[str, list[Any]] = {name: [] for name in commands}
    for round_number in range(1, args.rounds + 1):
        for name, command in commands.items():
            reports[name].append(run_json(command)[0])
            values = ", ".join(f"{reports[name][-1][key]:.2f}" for key in figures.values())
            print(f"round {round_number}: {name} {values}", flush=True)
    for figure, key in figures.items():
        alone = [report[key] for report in reports["alone"]]
        for name in commands if min(alone) > 0 else ():
            values_of_name = [report[key] for report in reports[name]]
            median = statistics.median(values_of_name)
            shown = f"{median / 1e9:7.2f} GB" if figure == "memory" else f"{median:7.2f} tok/s"
            print(f"{figure:8} {name:9} {shown}; {describe_ratios(values_of_name, alone)}")


if __name__ == "__main__":
    main()
