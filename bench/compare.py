#!/usr/bin/env python3
"""Time tetrad beside llama.cpp's llama-bench on the same GGUF file, and report the ratios.

The engines take turns, so that a noisy machine slows both alike.
"""

import argparse
import json
import os
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Result:
    prefill: float
    decode: float
    peak_bytes: int


def run_json(command: list[str]) -> tuple[Any, int]:
    """The command's output, and its peak resident memory in bytes."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{command[0]} failed with the status {os.waitstatus_to_exitcode(status)}")
    return json.loads(output), usage.ru_maxrss * 1024


def run_tetrad(args: argparse.Namespace) -> Result:
    sizes = ["--prompt", str(args.prompt), "--generate", str(args.generate), "--threads", str(args.threads)]
    report, peak = run_json([args.tetrad, "bench", str(args.model), *sizes, "--json"])
    return Result(report["prefill_tokens_per_second"], report["decode_tokens_per_second"], peak)


def run_peer(args: argparse.Namespace) -> Result:
    sizes = ["-p", str(args.prompt), "-n", str(args.generate), "-t", str(args.threads)]
    tests, peak = run_json(
        [args.peer, "-m", str(args.model), *sizes, "-r", "1", "-o", "json", *args.peer_flags.split()]
    )
    prefill = next(test["avg_ts"] for test in tests if test["n_prompt"] > 0)
    decode = next(test["avg_ts"] for test in tests if test["n_gen"] > 0)
    return Result(prefill, decode, peak)


def summarise(name: str, ours: list[float], theirs: list[float]) -> str:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return (
        f"{name:8} tetrad {statistics.median(ours):6.2f} tok/s, peer {statistics.median(theirs):6.2f} tok/s: "
        f"{statistics.median(ratios):.2f}x (from {min(ratios):.2f} to {max(ratios):.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--peer", required=True, help="a llama-bench binary that was built for this machine")
    parser.add_argument("--peer-flags", default="-fa 1")
    parser.add_argument("--tetrad", default=str(Path(__file__).parent.parent / "build/tetrad"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    ours: list[Result] = []
    theirs: list[Result] = []
    for round_number in range(1, args.rounds + 1):
        ours.append(run_tetrad(args))
        theirs.append(run_peer(args))
        print(f"round {round_number}: tetrad {ours[-1]}, peer {theirs[-1]}", flush=True)
    print(summarise("prefill", [r.prefill for r in ours], [r.prefill for r in theirs]))
    print(summarise("decode", [r.decode for r in ours], [r.decode for r in theirs]))
    for name, results in (("tetrad", ours), ("peer", theirs)):
        peak = max(result.peak_bytes for result in results)
        print(f"memory   {name} {peak / 1e9:.2f} GB, {peak / args.model.stat().st_size:.2f}x the file")


if __name__ == "__main__":
    main()
