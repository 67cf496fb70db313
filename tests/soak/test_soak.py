"""A server under mixed traffic for a long time. `make soak` runs this; TETRAD_SOAK_MINUTES sets its length."""

import os
import re
import statistics
import time
from pathlib import Path

from serving import Server
from traffic import traffic

MINUTES = float(os.environ.get("TETRAD_SOAK_MINUTES", 30))
# The first is the warm-up.
PERIODS = 6


def status_kib(pid, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def median_over(seconds, measure):
    end, samples = time.monotonic() + seconds, []
    while time.monotonic() < end:
        samples.append(measure())
        time.sleep(0.37)  # out of step with the rounds
    return statistics.median(samples)


def test_memory_stays_level_and_no_request_fails(model):
    """The model is tiny, so that 2% of the process is a few bytes for each request."""
    with Server(model, "--kv-tokens", 16384) as server:
        pid, resident = server.process.pid, []
        files = len(os.listdir(f"/proc/{pid}/fd"))
        # The system may take back pages of the program's files at any time, which could hide a leak. So they are
        # counted once, when a request has touched them.
        server.chat(max_tokens=1)
        code_kib = status_kib(pid, "RssFile")
        with traffic(server.port) as done:
            for _ in range(PERIODS):
                resident.append(code_kib + median_over(MINUTES * 60 / PERIODS, lambda: status_kib(pid, "RssAnon")))
                print(f"{resident[-1] / 1024:.1f} MiB resident after {dict(done)}", flush=True)
        server.wait_until_idle()
        statuses = dict(re.findall(r'status="(\d+)"\} (\d+)', server.request("/metrics").text))
        print(f"statuses: {statuses}; preemptions: {server.metric('tetrad_preemptions_total'):.0f}")
        assert set(statuses) == {"200", "400", "499"}
        assert not server.logged("error")
        assert len(os.listdir(f"/proc/{pid}/fd")) <= files + 2  # the last probes may still be closing
        assert max(resident[1:]) <= 1.02 * min(resident[1:])
        server.log.clear()
