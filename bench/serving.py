#!/usr/bin/env python3
"""Time `tetrad serve` through HTTP: several streams beside its peers, and one stream beside `tetrad bench`.

The servers take turns, so that a noisy machine slows both alike. Each stream has its own random prompt and seed.
"""

import argparse
import contextlib
import json
import random
import shlex
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from engines import TETRAD, describe_ratios, run_json

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Stream:
    times: list[float]  # of its events with text
    tokens: int

    def tokens_between(self, start: float, end: float) -> float:
        """A token that is part of a character has no event of its own."""
        return sum(start < at <= end for at in self.times) * self.tokens / len(self.times)


@dataclass
class Rates:
    steady: float  # while every stream is decoding
    overall: float  # with the prompts' time


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with serving_process(command) as (url, _):
        yield url


@contextlib.contextmanager
def serving_process(command: list[str]) -> Iterator[tuple[str, int]]:
    """The server's address and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(
        [*command, "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while not is_healthy(url):
                if process.poll() is not None:
                    raise SystemExit(f"this command failed: {shlex.join(command)}")
                time.sleep(0.05)
            yield url, process.pid
        except SystemExit as failure:
            raise SystemExit(f"{command[0]}: {failure}") from None
        finally:
            process.kill()


def is_healthy(url: str) -> bool:
    with contextlib.suppress(OSError), OPENER.open(f"{url}/health"):
        return True
    return False


def stream(url: str, seed: int, prompt: int, generate: int) -> Stream:
    body = {"prompt": random.Random(seed).choices(range(1000, 40_000), k=prompt), "max_tokens": generate, "seed": seed}
    options = {"temperature": 1, "ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    result = Stream([], 0)
    with OPENER.open(f"{url}/v1/completions", json.dumps(body | options).encode()) as response:
        for line in response:
            event = json.loads(line[len("data: ") :]) if line.startswith(b"data: {") else {}
            if event.get("choices") and event["choices"][0]["text"]:
                result.times.append(time.perf_counter())
            result.tokens = (event.get("usage") or {}).get("completion_tokens", result.tokens)
    if result.tokens != generate:
        raise SystemExit(f"a stream ended after {result.tokens} of {generate} tokens")
    return result


def measure(url: str, streams: int, args: argparse.Namespace) -> Rates:
    stream(url, 0, 4, 2)
    began = time.perf_counter()
    with ThreadPoolExecutor(streams) as pool:
        results = list(pool.map(lambda i: stream(url, 100 * streams + i, args.prompt, args.generate), range(streams)))
    seconds = time.perf_counter() - began
    start, end = max(r.times[0] for r in results), min(r.times[-1] for r in results)
    if end <= start:
        raise SystemExit("the streams never all ran at once; raise --generate")
    return Rates(sum(r.tokens_between(start, end) for r in results) / (end - start), streams * args.generate / seconds)


def add_peers(parser: argparse.ArgumentParser) -> None:
    text = "a llama-server that was built for this machine, with its flags; may be repeated"
    parser.add_argument("--peer", nargs=2, action="append", default=[], metavar=("NAME", "COMMAND"), help=text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Without a peer, one stream is timed.")
    parser.add_argument("model", help="a GGUF file or, without a peer, any model that tetrad reads")
    add_peers(parser)
    parser.add_argument("--tetrad", default=TETRAD)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--streams", type=int, default=8)
    parser.add_argument("--prompt", type=int, default=32)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    common = [args.model, "--threads", args.threads]
    sizes = ["--prompt", str(args.prompt), "--generate", str(args.generate)]
    slots = ["-np", str(args.streams), "-c", str(args.streams * (args.prompt + args.generate + 256))]

    results: dict[str, list[Rates]] = {}
    for round_number in range(1, args.rounds + 1):
        with serving([args.tetrad, "serve", *common, "--no-speculate"]) as url:
            results.setdefault("tetrad", []).append(measure(url, args.streams if args.peer else 1, args))
        for name, command in args.peer:
            with serving([*shlex.split(command), "-m", *common, *slots]) as url:
                results.setdefault(name, []).append(measure(url, args.streams, args))
        if not args.peer:
            report, _ = run_json([args.tetrad, "bench", *common, *sizes, "--json"])
            results.setdefault("bench", []).append(Rates(report["decode_tokens_per_second"], 0))
        print(f"round {round_number}:", *(f"{name} {rounds[-1]}" for name, rounds in results.items()), flush=True)
    for kind in ("steady", "overall") if args.peer else ("steady",):
        rates = {name: [getattr(result, kind) for result in rounds] for name, rounds in results.items()}
        for name, theirs in rates.items():
            ratio = "" if name == "tetrad" else "; tetrad is " + describe_ratios(rates["tetrad"], theirs)
            print(f"{kind:8} {name:10} {statistics.median(theirs):6.2f} tok/s{ratio}")


if __name__ == "__main__":
    main()
