"""The workloads that hold ferrodex against itself, or against nginx, as the load grows or takes another path."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import mean, median

from harness import KB, MB, Proxy, Row, log, running, tally, upstream_stats
from targets import FERRODEX, MOCK, MOCK_TLS, NGINX

# name: (the provider's keys, the request), each on a history of 1 MB
Paths = dict[str, tuple[Row, Row]]
PATHS: Paths = {
    "plain": ({}, {}),
    "zstd": ({}, {"via": "zstd"}),
    "socket": ({"websockets": True}, {"via": "socket"}),
    "calls": ({}, {"calls": 2, "new_blobs": 1}),
    "tls": ({"baseUrl": f"{MOCK_TLS}/v1"}, {}),
}
PROTOCOLS: Paths = {
    "anthropic": ({"adapter": "anthropic", "baseUrl": MOCK}, {}),
    "gemini": ({"adapter": "google", "baseUrl": MOCK}, {}),
}
UNHURRIED = {"budget_ms": 900_000}
# Long enough for ferrodex to return its freed memory, as it does while a real model answers.
SECONDS_BETWEEN_TURNS = 6


def row(workload: str, mode: str, verdicts: list[Row], target: str = "ferrodex", **figures: object) -> Row:
    return {"workload": workload, "mode": mode, "target": target, **tally(verdicts), **figures}


def in_turns(cases: dict[str, tuple[Proxy, Row]], count: int, rounds: int = 5, pause_seconds: int = 0) -> Iterator[Row]:
    """CPU per request for each workload. They take turns, so machine noise hits all alike."""
    seen: dict[str, list[Row]] = {name: [] for name in cases}
    cpu = dict.fromkeys(cases, 0.0)
    for proxy, request in cases.values():
        proxy.load(**request)  # the first turn of a thread has its blobs to record
    for _ in range(rounds):
        time.sleep(pause_seconds)
        for name, (proxy, request) in cases.items():
            verdicts, cost = proxy.timed(count=count, tag=f"{proxy.mode}-{name}", **request, **UNHURRIED)
            seen[name] += verdicts
            cpu[name] += cost
    for name, (proxy, _) in cases.items():
        yield row(
            name,
            proxy.mode,
            seen[name],
            upstream=upstream_stats(f"{proxy.mode}-{name}"),
            cpu_ms_per_request=cpu[name] / len(seen[name]),
            first_ms=median(verdict["first_ms"] for verdict in seen[name]),
            peak_rss_mb=proxy.memory_mb("VmHWM"),
        )


def unused_search() -> Iterator[Row]:
    """Turns that offer the model a search and get none, beside the same turns without the tool."""
    sidecar = {"backend": "searxng", "baseUrl": MOCK}
    with running(FERRODEX, "translate", webSearchSidecar=sidecar) as proxy:
        for size, history, count in (("30KB", 30 * KB, 100), ("1MB", MB, 20)):
            log("search", size)
            cases = {
                f"{size}/{name}": (proxy, {"history": history, "search": name == "search"})
                for name in ("plain", "search")
            }
            yield from in_turns(cases, count=count, rounds=30)


def sizes(mode: str) -> Iterator[Row]:
    log(mode, "sizes")
    with ExitStack() as stack:
        cases = {
            f"size/{n}MB": (stack.enter_context(running(FERRODEX, mode)), {"history": n * MB}) for n in (1, 10, 100)
        }
        yield from in_turns(cases, count=3, rounds=6)
        after_pauses = {name.replace("size/", "after-pause/"): case for name, case in cases.items()}
        yield from in_turns(after_pauses, count=1, rounds=8, pause_seconds=SECONDS_BETWEEN_TURNS)


def paths(mode: str) -> Iterator[Row]:
    log(mode, "paths")
    with ExitStack() as stack:
        cases = {
            f"path/{name}": (stack.enter_context(running(FERRODEX, mode, provider)), {"history": MB} | request)
            for name, (provider, request) in (PATHS | (PROTOCOLS if mode == "translate" else {})).items()
        }
        yield from in_turns(cases, count=20)


def continuation() -> Iterator[Row]:
    """A translated turn that continues 1 MB on a socket, and nginx relaying the whole of that history."""
    log("continuation")
    with running(FERRODEX, "translate") as ours, running(NGINX, "translate") as theirs:
        cases: dict[str, tuple[Proxy, Row]] = {
            "continuation": (ours, {"history": MB, "via": "socket"}),
            "relayed": (theirs, {"history": MB}),
        }
        for result, target in zip(in_turns(cases, count=40, rounds=10), (FERRODEX, NGINX), strict=True):
            yield result | {"workload": "continuation", "target": target.name}


def workers() -> Iterator[Row]:
    """Sixteen threads send 1 MB requests as fast as they are answered. The proxies take turns."""
    log("workers")
    with running(FERRODEX, "translate", workers=1) as one, running(FERRODEX, "translate", workers=2) as two:
        proxies = {"workers/1": one, "workers/2": two}
        seen: dict[str, list[Row]] = {name: [] for name in proxies}
        cpu = dict.fromkeys(proxies, 0.0)
        for _ in range(5):
            for name, proxy in proxies.items():
                verdicts, cost = proxy.timed(streams=16, sessions=16, count=50, history=MB, **UNHURRIED)
                seen[name] += verdicts
                cpu[name] += cost
        for name, verdicts in seen.items():
            between = mean(verdict["total_ms"] for verdict in verdicts) / 16
            yield row(
                name, "translate", verdicts, cpu_ms_per_request=cpu[name] / len(verdicts), between_turns_ms=between
            )


def bystander(mode: str) -> Iterator[Row]:
    """The longest pause of a stream with a delta every 10 ms, while a 100 MB request passes."""
    log(mode, "bystander")
    for target in (NGINX, FERRODEX):
        with running(target, mode) as proxy, ThreadPoolExecutor() as pool:
            large, beside = [], []
            for _ in range(3):
                stream = pool.submit(proxy.load, deltas=300, pace_ms=10)
                time.sleep(0.2)
                large += proxy.load(history=100 * MB)
                beside += stream.result()
            yield row("bystander", mode, large + beside, target.name, gap_ms=median(v["max_gap_ms"] for v in beside))


def throng(mode: str) -> Iterator[Row]:
    log(mode, "2,000 streams")
    with running(FERRODEX, mode) as proxy:
        verdicts = proxy.load(streams=2000, sessions=2000, deltas=20, pace_ms=500, tag=f"{mode}-throng", **UNHURRIED)
        yield row(
            "throng",
            mode,
            verdicts,
            open_at_once=upstream_stats(f"{mode}-throng")["peak_open"],
            peak_rss_mb=proxy.memory_mb("VmHWM"),
        )


def soak() -> Iterator[Row]:
    """Every reply has a new blob, so the ledger and the log both grow."""
    log("soak")
    with running(FERRODEX, "passthrough") as proxy:
        for name, turns in (("soak/10k", 10_000), ("soak/100k", 90_000)):
            verdicts = proxy.load(
                streams=4, sessions=4, count=turns // 4, history=KB, deltas=2, new_blobs=1, **UNHURRIED
            )
            proxy.settled_cpu_ms()
            yield row(name, proxy.mode, verdicts, rss_mb=proxy.memory_mb("VmRSS"))


def ledger() -> Iterator[Row]:
    """The ledger is filled as a user would fill it: by replies with new blobs."""
    log("ledger")
    with running(FERRODEX, "passthrough") as empty, running(FERRODEX, "passthrough") as full:
        yield row("ledger/fill", full.mode, full.load(count=1000, history=KB, new_blobs=1000, **UNHURRIED))
        request = {"history": MB, "calls": 1, "new_blobs": 1}
        yield from in_turns({"ledger/empty": (empty, request), "ledger/1M": (full, request)}, count=40)
