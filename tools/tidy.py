#!/usr/bin/env python3
"""Run clang-tidy on every file of a build, but not on one that has passed before with the same inputs."""

import argparse
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = shutil.which("clang-tidy-22") or "clang-tidy"
# The flags are GCC's, and its stable sort calls a function that it has deprecated.
IGNORED = ("unknown-warning-option", "deprecated-declarations")


def fingerprint(entry: dict[str, str], settings: bytes) -> str:
    """Covers the file, all that it includes and its flags, but not where the checkout lies."""
    command = shlex.split(entry["command"])
    output = command.index("-o")
    del command[output : output + 2]
    source = subprocess.run([*command, "-E", "-C"], cwd=entry["directory"], capture_output=True, check=True).stdout
    inputs = settings + shlex.join(command).encode() + source
    return hashlib.sha256(inputs.replace(os.fsencode(ROOT), b"")).hexdigest()


def check(entry: dict[str, str], build: Path, cache: Path, settings: bytes) -> bool:
    passed = cache / fingerprint(entry, settings)
    if passed.exists():
        return True
    command = [TIDY, "-p", str(build), "--quiet", *(f"--extra-arg=-Wno-{name}" for name in IGNORED), entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    passed.touch()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    settings = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    entries = json.loads((args.build / "compile_commands.json").read_text())
    entries = [entry for entry in entries if Path(entry["file"]).resolve().is_relative_to(ROOT)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda entry: check(entry, args.build, args.cache, settings), entries))
    print(f"clang-tidy: {results.count(False)} of {len(results)} files have findings")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
