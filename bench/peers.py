"""The workloads that every target runs, side by side."""

import itertools
import math
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

from harness import KB, MB, Row, load, log, running, tally, upstream_stats
from targets import MOCK_PORT, Target

# name: (request, requests per round in a full run, and in a quick one)
SERIAL = {
    "30KB": ({"history": 30 * KB}, 60, 20),
    "1MB": ({"history": MB}, 20, 5),
    "10MB": ({"history": 10 * MB}, 6, 1),
    "burst": ({"deltas": 5000}, 4, 1),
    "paced": ({"deltas": 5000, "pace_ms": 1}, 1, 0),
}
CROWD = {"streams": 200, "history": 200 * KB, "pace_ms": 50, "timeout_ms": 120_000}


def percentile(verdicts: list[Row], share: float) -> float:
    times: list[float] = sorted(verdict["first_ms"] for verdict in verdicts)
    return times[math.ceil(share * len(times)) - 1]


def serial(targets: list[Target], mode: str, quick: bool) -> Iterator[Row]:
    """Latency and CPU, one request at a time. Targets take turns, so machine noise hits all alike."""
    with ExitStack() as stack:
        proxies = {target.name: stack.enter_context(running(target, mode)) for target in targets}
        for proxy in proxies.values():
            proxy.load(count=30 if quick else 200, deltas=200)  # warms up JITs and pools
        for case, (request, *counts) in SERIAL.items():
            if not (count := counts[quick]):
                continue
            log(mode, case)
            direct: list[Row] = []
            seen: dict[str, list[Row]] = {name: [] for name in proxies}
            cpu = dict.fromkeys(proxies, 0.0)
            for _ in range(3 if quick or case == "paced" else 5):
                direct += load(MOCK_PORT, mode, count=count, **request) if "history" in request else []
                for name, proxy in proxies.items():
                    verdicts, cost = proxy.timed(count=count, tag=f"{name}-{mode}-{case}", **request)
                    seen[name] += verdicts
                    cpu[name] += cost
            for name, verdicts in seen.items():
                row = {"workload": case, "mode": mode, "target": name, **tally(verdicts)}
                row["upstream"] = upstream_stats(f"{name}-{mode}-{case}")
                if row["errors"]:
                    pass  # a target that fails gets no figures
                elif direct:
                    row |= {
                        "added_p50_ms": percentile(verdicts, 0.5) - percentile(direct, 0.5),
                        "added_p99_ms": percentile(verdicts, 0.99) - percentile(direct, 0.99),
                        "cpu_ms_per_request": cpu[name] / len(verdicts),
                    }
                else:
                    row["cpu_us_per_event"] = 1000 * cpu[name] / len(verdicts) / request["deltas"]
                yield row


def crowd(targets: list[Target], mode: str, quick: bool) -> Iterator[Row]:
    """200 paced streams at once through a fresh process, as 50 Codex sessions and as 200."""
    for target, sessions in itertools.product(targets, (50,) if quick else (50, 200)):
        log(mode, "crowd", target.name, sessions)
        with running(target, mode) as proxy:
            tag = f"{target.name}-{mode}-crowd{sessions}"
            verdicts, cost = proxy.timed(sessions=sessions, deltas=40 if quick else 200, tag=tag, **CROWD)
            yield {
                "workload": f"crowd/{sessions}",
                "mode": mode,
                "target": target.name,
                **tally(verdicts),
                "upstream": upstream_stats(tag),
                "peak_rss_mb": proxy.memory_mb("VmHWM"),
                "cpu_ms": cost,
            }


def footprint(targets: list[Target], quick: bool) -> Iterator[Row]:
    samples: dict[str, list[tuple[float, float]]] = {target.name: [] for target in targets}
    for _, target in itertools.product(range(1 if quick else 5), targets):
        log("start", target.name)
        with running(target, target.modes[0]) as proxy:
            time.sleep(0.5 if quick else 3)
            samples[target.name].append((proxy.first_reply_ms, proxy.memory_mb("VmRSS")))
    for target in targets:
        size = int(subprocess.check_output(["du", "-sb", target.path]).split()[0])
        starts, idle = zip(*samples[target.name], strict=True)
        yield {
            "workload": "start",
            "mode": target.modes[0],
            "target": target.name,
            "install_mb": size / MB,
            "first_reply_ms": median(starts),
            "idle_rss_mb": median(idle),
        }
