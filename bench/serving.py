#!/usr/bin/env python3
"""Time `tetrad serve` through HTTP: several streams beside llama-server, and one stream beside `tetrad bench`.

The servers take turns, so that a noisy machine slows both alike. Each stream has its own random prompt and seed.
"""

import argparse
import contextlib
import json
import random
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compare import run_json, summarise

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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            while not is_healthy(url):
                if process.poll() is not None:
                    raise SystemExit(f"this command failed: {' '.join(command)}")
                time.sleep(0.2)
            yield url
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument(
        "--peer", help="a llama-server that was built for this machine; without it, one stream is timed"
    )
    parser.add_argument("--peer-flags", default="-fa on")
    parser.add_argument("--tetrad", default=str(Path(__file__).parent.parent / "build/tetrad"))
    parser.add_argument("--threads", default="2")
    parser.add_argument("--streams", type=int, default=8)
    parser.add_argument("--prompt", type=int, default=32)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    common = [args.model, "--threads", args.threads]
    sizes = ["--prompt", str(args.prompt), "--generate", str(args.generate)]
    slots = ["-np", str(args.streams), "-c", str(args.streams * (args.prompt + args.generate + 256))]

    ours: list[Rates] = []
    theirs: list[Rates] = []
    for round_number in range(1, args.rounds + 1):
        with serving([args.tetrad, "serve", *common]) as url:
            ours.append(measure(url, args.streams if args.peer else 1, args))
        if args.peer:
            with serving([args.peer, "-m", *common, *slots, *args.peer_flags.split()]) as url:
                theirs.append(measure(url, args.streams, args))
        else:
            report, _ = run_json([args.tetrad, "bench", *common, *sizes, "--json"])
            theirs.append(Rates(report["decode_tokens_per_second"], 0))
        print(f"round {round_number}: tetrad {ours[-1]}, peer {theirs[-1]}", flush=True)
    print(summarise("steady", [r.steady for r in ours], [r.steady for r in theirs]))
    if args.peer:
        print(summarise("overall", [r.overall for r in ours], [r.overall for r in theirs]))


if __name__ == "__main__":
    main()
