#!/usr/bin/env python3
"""Time tetrad beside its peers on the same GGUF file and threads, and report the ratios.

The engines take turns, so that a noisy machine slows them alike. The hardware's limit is the one that
`tetrad bench --profile` finds in the same round.
"""

import argparse
import statistics
from pathlib import Path

from engines import TETRAD, Result, Work, describe_ratios, run_peer, run_tetrad


def report(phase: str, results: dict[str, list[Result]]) -> None:
    ours = results["tetrad"]
    for name, rounds in results.items():
        rates = [result.rates[phase] for result in rounds]
        share = statistics.median(rate / our.limits[phase] for rate, our in zip(rates, ours, strict=True))
        ratio = "" if rounds is ours else "; tetrad is " + describe_ratios([our.rates[phase] for our in ours], rates)
        print(f"{phase:8} {name:10} {statistics.median(rates):7.2f} tok/s, {share:.0%} of the limit{ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument(
        "--peer",
        nargs=2,
        action="append",
        required=True,
        metavar=("NAME", "COMMAND"),
        help="a llama-bench or llama-sweep-bench that was built for this machine, with its flags; may be repeated",
    )
    parser.add_argument("--tetrad", default=TETRAD)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=32)
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    work = Work(args.model, args.threads, args.prompt, args.generate, args.depth)

    results: dict[str, list[Result]] = {}
    for round_number in range(1, args.rounds + 1):
        results.setdefault("tetrad", []).append(run_tetrad(args.tetrad, work))
        for name, command in args.peer:
            results.setdefault(name, []).append(run_peer(command, work))
        latest = (
            f"{name} {' and '.join(f'{rate:.2f}' for rate in r[-1].rates.values())}" for name, r in results.items()
        )
        print(f"round {round_number}: {', '.join(latest)}", flush=True)
    for phase in results["tetrad"][0].rates:
        report(phase, results)
    for name, rounds in results.items():
        peak = max(result.peak_bytes for result in rounds)
        print(f"memory   {name:10} {peak / 1e9:7.2f} GB, {peak / args.model.stat().st_size:.2f}x the file")


if __name__ == "__main__":
    main()
