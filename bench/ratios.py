#!/usr/bin/env python3
"""Holds one run of run.py against the targets. Usage: ratios.py RESULTS.json"""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]
BOTH, TRANSLATE, PASSTHROUGH = ("translate", "passthrough"), ("translate",), ("passthrough",)
CPU = "cpu_ms_per_request"
# (workload, modes, metric, {yardstick: the most that ferrodex may cost, as a multiple of it}).
# A yardstick is a peer on the same workload, or ferrodex on another.
TARGETS: list[tuple[str, tuple[str, ...], str, dict[str, float]]] = [
    ("30KB", BOTH, CPU, {"opencodex": 1 / 20, "codex-relay": 1 / 4, "nginx": 2}),
    ("1MB", BOTH, CPU, {"opencodex": 1 / 20, "codex-relay": 1 / 20, "nginx": 2}),
    ("10MB", BOTH, CPU, {"opencodex": 1 / 20, "nginx": 2}),
    ("1MB", BOTH, "added_p50_ms", {"opencodex": 1 / 15}),
    ("burst", BOTH, "cpu_us_per_event", {"opencodex": 1 / 10, "codex-relay": 1 / 5, "nginx": 2}),
    ("paced", BOTH, "cpu_us_per_event", {"nginx": 1.5}),
    ("crowd/50", BOTH, "peak_rss_mb", {"opencodex": 1 / 10, "codex-relay": 1 / 3, "nginx": 2}),
    ("start", TRANSLATE, "first_reply_ms", {"opencodex": 1 / 25}),
    ("start", TRANSLATE, "idle_rss_mb", {"opencodex": 1 / 8}),
    ("start", TRANSLATE, "install_mb", {"opencodex": 1 / 8}),
    ("size/10MB", BOTH, CPU, {"size/1MB": 12}),
    ("size/100MB", BOTH, CPU, {"size/10MB": 12}),
    ("after-pause/100MB", BOTH, CPU, {"after-pause/10MB": 12}),
    ("bystander", BOTH, "gap_ms", {"nginx": 2}),
    ("soak/100k", PASSTHROUGH, "rss_mb", {"soak/10k": 1.2}),
    ("ledger/1M", PASSTHROUGH, CPU, {"ledger/empty": 1.2}),
    ("path/anthropic", TRANSLATE, CPU, {"path/plain": 1.5}),
    ("path/gemini", TRANSLATE, CPU, {"path/plain": 1.5}),
    ("limited/10MB", PASSTHROUGH, "statements_per_request", {"limited/30KB": 1}),
    ("continuation", TRANSLATE, CPU, {"nginx": 1}),
    ("workers/2", TRANSLATE, CPU, {"workers/1": 1.1}),
    ("busy/30KB", PASSTHROUGH, "between_turns_ms", {"baseline": 1 / 2}),
    ("busy/1MB", PASSTHROUGH, "between_turns_ms", {"baseline": 1 / 2}),
    *(
        (f"link/{turn}", PASSTHROUGH, metric, {"codex": 1.05})
        for turn in ("first", "continuation", "reconnect")
        for metric in ("first_ms", "uploaded_kb")
    ),
]


def figure(row: Row, metric: str) -> float:
    """Infinite if ferrodex did not do the work."""
    upstream = row.get("upstream", {})
    did_the_work = not row.get("errors") and upstream.get("blobs_seen", 0) >= upstream.get("blobs_sent", 0)
    return float(row[metric]) if metric in row and did_the_work else math.inf


def ratios(rows: dict[tuple[str, str, str], Row]) -> Iterator[tuple[str, float, float]]:
    """What was compared, its ratio and its limit, for all that was part of the run."""
    for workload, modes, metric, limits in TARGETS:
        for mode, (yardstick, limit) in ((mode, entry) for mode in modes for entry in limits.items()):
            theirs = rows.get((workload, mode, yardstick)) or rows.get((yardstick, mode, "ferrodex"), {})
            if metric in theirs:
                ours = figure(rows.get((workload, mode, "ferrodex"), {}), metric)
                yield f"{workload} {mode} {metric} against {yardstick}", ours / theirs[metric], limit
    if first := rows.get(("link/routed-first", "passthrough", "ferrodex")):
        second = rows["link/routed-second", "passthrough", "ferrodex"]
        for metric in ("first_ms", "from_arrival_ms"):
            round_trips = (first[metric] - second[metric]) / first["round_trip"]
            yield f"link/routed-first {metric}, in round trips more than the second", round_trips, 1
    for mode in BOTH:
        if row := rows.get(("size/100MB", mode, "ferrodex")):
            yield f"size/100MB {mode} peak_rss_mb against the body", figure(row, "peak_rss_mb") / 100, 3
        if row := rows.get(("throng", mode, "ferrodex")):
            yield (
                f"throng {mode} streams against those open at once",
                row["sent"] / min(row["ok"], row["open_at_once"]),
                1,
            )
        if row := rows.get(("path/tls", mode, "ferrodex")):
            yield f"path/tls {mode} connections against requests", row["upstream"]["connections"] / row["sent"], 0.1


def main(path: str) -> None:
    rows = {(row["workload"], row["mode"], row["target"]): row for row in json.loads(Path(path).read_text())["rows"]}
    results = list(ratios(rows))
    for what, ratio, limit in results:
        print("ok   " if ratio <= limit else "SHORT", f"{what}: {ratio:.3g} (at most {limit:.3g})")
    short = sum(ratio > limit for _, ratio, limit in results)
    print(f"{len(results) - short} ratios hold, {short} fall short")
    sys.exit(1 if short or not results else 0)


if __name__ == "__main__":
    main(sys.argv[1])
