#!/usr/bin/env python3
"""Time a real model with and without speculation, on editing a file and on fresh prose.

Two servers take turns, and their answers must be the same.
"""

import argparse
import inspect
import json
import statistics
import textwrap
import time

from engines import TETRAD, describe_ratios
from serving import OPENER, serving

SOURCE = inspect.getsource(textwrap.dedent) + "\n" + inspect.getsource(textwrap.indent)
TASKS = {
    "editing": (
        f"```python\n{SOURCE}```\nRewrite this file with `margin` renamed to `prefix`. Keep all the rest.",
        0.0,
    ),
    "prose": ("Write a long story about a lighthouse keeper who finds a letter.", 0.8),
}


def answer(url: str, prompt: str, temperature: float, seed: int) -> tuple[str, float]:
    """The text, and the tokens a second after the first."""
    options = {"temperature": temperature, "seed": seed, "max_tokens": 512, "stream_options": {"include_usage": True}}
    body = {"messages": [{"role": "user", "content": prompt}], "stream": True, **options}
    text, times = "", []
    with OPENER.open(f"{url}/v1/chat/completions", json.dumps(body).encode()) as response:
        for line in response:
            event = json.loads(line[len("data: ") :]) if line.startswith(b"data: {") else {}
            if event.get("choices") and (piece := event["choices"][0]["delta"].get("content")):
                text += piece
                times.append(time.perf_counter())
            if event.get("usage"):
                tokens = event["usage"]["completion_tokens"]
    return text, (tokens - 1) / (times[-1] - times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="smollm2-135m")
    parser.add_argument("--tetrad", default=TETRAD)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--show", action="store_true", help="print each task's last answer")
    args = parser.parse_args()
    command = [args.tetrad, "serve", args.model, "--threads", args.threads]
    with serving(command) as on, serving([*command, "--no-speculate"]) as off:
        for name, (prompt, temperature) in TASKS.items():
            rates: dict[str, list[float]] = {on: [], off: []}
            for seed in range(args.rounds):
                answers = {url: answer(url, prompt, temperature, seed) for url in (on, off)[:: 1 if seed % 2 else -1]}
                if answers[on][0] != answers[off][0]:
                    raise SystemExit(f"speculation changed the answer to the {name} task with the seed {seed}")
                for url, (_, rate) in answers.items():
                    rates[url].append(rate)
            print(
                f"{name:8} {statistics.median(rates[on]):.0f} tok/s with speculation, "
                f"{statistics.median(rates[off]):.0f} without: {describe_ratios(rates[on], rates[off])}"
            )
            if args.show:
                print(answers[on][0])


if __name__ == "__main__":
    main()
