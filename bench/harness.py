"""Starts servers, reads their CPU time and memory, and runs the load client."""

import http.client
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from targets import MOCK_PORT, Launch, Target

RIG = Path(__file__).resolve().parent.parent / "target/dist/rig"
PATH = "/usr/bin:/bin"
KB, MB = 1000, 1000_000
PORTS = itertools.count(MOCK_PORT + 1)
SCRIPT = {"deltas": 20, "pace_ms": 0, "fault": "none", "tag": "", "calls": 0, "new_blobs": 0}

# A request's verdict, or one line of results.
Row = dict[str, Any]


def log(*words: object) -> None:
    print(*words, file=sys.stderr, flush=True)


def get(port: int, path: str) -> bytes:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().read()
    finally:
        connection.close()


def upstream_stats(tag: str) -> Row:
    stats: Row = json.loads(get(MOCK_PORT, f"/stats/{tag}"))
    return stats | {"connections": len(stats["connections"])}


def load(port: int, mode: str, **options: object) -> list[Row]:
    """Runs the load client and returns one verdict per request. `options` are fields of its spec or its script."""
    script = {key: options.pop(key, default) for key, default in SCRIPT.items()}
    spec = {
        "port": port,
        "streams": 1,
        "sessions": 1,
        "count": 1,
        "budget_ms": 5000,
        "timeout_ms": 60_000,
        "history": 30 * KB,
        "reasoning": mode == "passthrough",
        "nest": 0,
        "search": False,
        "via": "http",
        "script": script,
    }
    verdicts: list[Row] = json.loads(subprocess.check_output([RIG, "load", json.dumps(spec | options)], env={}))
    return verdicts


def tally(verdicts: list[Row]) -> Row:
    errors = sorted({f"HTTP {v['status']}: {v['error']}" for v in verdicts if not v["ok"]})
    return {"ok": sum(v["ok"] for v in verdicts), "sent": len(verdicts), "errors": errors[:3]}


@contextmanager
def server(argv: Sequence[object], env: Mapping[str, object], port: int) -> Iterator[int]:
    """Runs a server in its own process group, from when it answers HTTP until the block ends. Yields its pid."""
    texts = {name: str(value) for name, value in env.items()}
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [str(word) for word in argv],
            env=texts,
            cwd=texts.get("HOME"),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + 90
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError, http.client.HTTPException):
                    get(port, "/healthz")  # any status will do
                    break
                time.sleep(0.002)
            else:
                output.seek(0)
                sys.exit(f"{argv[0]} did not start:\n{output.read()[-2000:].decode(errors='replace')}")
            yield process.pid
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@dataclass
class Proxy:
    """A running target. CPU and memory are those of its whole process tree."""

    pid: int
    port: int
    mode: str
    first_reply_ms: float

    def total(self, read: Callable[[int], float]) -> float:
        pids, total = [self.pid], 0.0
        for pid in pids:
            with suppress(OSError):  # it has exited
                total += read(pid)
                for task in Path(f"/proc/{pid}/task").iterdir():
                    with suppress(OSError):
                        pids += map(int, (task / "children").read_text().split())
        return total

    def cpu_ms(self) -> float:
        def read(pid: int) -> float:
            reaped = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
            # The process's CPU clock is utime + stime without the rounding to 10 ms ticks.
            return time.clock_gettime(~pid << 3 | 2) + sum(map(int, reaped)) / os.sysconf("SC_CLK_TCK")

        return 1000 * self.total(read)

    def settled_cpu_ms(self) -> float:
        """Waits, 2 s at most, for work left over after a reply, such as logging and GC."""
        after = self.cpu_ms()
        for _ in range(66):
            time.sleep(0.03)
            before, after = after, self.cpu_ms()
            if after - before < 1:
                break
        return after

    def memory_mb(self, field: str) -> float:
        def read(pid: int) -> float:
            lines = Path(f"/proc/{pid}/status").read_text().splitlines()
            return sum(int(line.split()[1]) for line in lines if line.startswith(field))

        return self.total(read) * 1024 / MB

    def stop(self) -> None:
        """Has it exit in good order, and waits for that."""
        os.kill(self.pid, signal.SIGTERM)
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    def load(self, **options: object) -> list[Row]:
        return load(self.port, self.mode, **options)

    def timed(self, **options: object) -> tuple[list[Row], float]:
        """The verdicts of a load, and the CPU time that it cost."""
        before = self.settled_cpu_ms()
        return self.load(**options), self.settled_cpu_ms() - before


@contextmanager
def running(target: Target, mode: str, provider: Row | None = None, **config: object) -> Iterator[Proxy]:
    """A fresh process in a scratch home. `provider` and `config` are keys of OpenCodex's config format."""
    with tempfile.TemporaryDirectory(prefix="rig-") as home:
        port = next(PORTS)
        argv, env = target.launch(Launch(target.path, Path(home), port, mode, provider or {}, config))
        start = time.monotonic()
        with server(argv, {"HOME": home, "TMPDIR": home, "PATH": PATH, "DO_NOT_TRACK": 1, **env}, port) as pid:
            [verdict] = load(port, mode)
            if not verdict["ok"]:
                sys.exit(f"{target.name} ({mode}) failed its first request: {verdict}")
            yield Proxy(pid, port, mode, 1000 * (time.monotonic() - start))
