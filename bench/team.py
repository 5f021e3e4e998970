"""What PostgreSQL adds to a turn, against the same turn on SQLite."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import KB, MB, PATH, PORTS, Proxy, Row, log, running
from scaling import UNHURRIED, row
from targets import BASELINE, FERRODEX, Target

MODE = "passthrough"
# Each reply has a tool call and a new reasoning blob, as in a coding turn.
TURN = {"calls": 1, "new_blobs": 1, **UNHURRIED}
SIZES = {"30KB": (30 * KB, 100), "1MB": (MB, 40), "10MB": (10 * MB, 6)}
LIMITS = ["--rpm", "100000000", "--monthly-budget", "1000"]
LEDGER_ROWS = 1_000_000
# The statements that a turn waits for. The others run by the clock.
OF_A_TURN = r"^(SELECT (key,|news|coalesce\(sum\(CASE)|INSERT INTO (facts|trails|inbox|rates|roster)|WITH )"


@dataclass
class Database:
    process: Proxy
    programs: Path
    url: str
    # The build that uses it.
    target: Target

    def ask(self, sql: str) -> str:
        command = [str(self.programs / "psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, self.url]
        return subprocess.check_output(command, env={}, text=True).strip()

    def statements(self) -> int:
        return int(self.ask(f"SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query ~ '{OF_A_TURN}'"))

    def kilobytes(self) -> tuple[float, float]:
        """On disk, and written to the write-ahead log."""
        disk, wal = self.ask("SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'").split("|")
        return float(disk) / KB, float(wal) / KB

    def issue(self, name: str, flags: list[str]) -> str:
        with tempfile.TemporaryDirectory() as home:
            env = {"FERRODEX_HOME": home, "FERRODEX_DATABASE_URL": self.url}
            command = [str(self.target.path), "key", "create", name, *flags]
            return subprocess.check_output(command, env=env, text=True, stderr=subprocess.DEVNULL).strip()


@contextmanager
def postgres(target: Target) -> Iterator[Database]:
    """A server with its default settings, so every commit waits for the disk."""
    debian = [str(folder) for folder in sorted(Path("/usr/lib/postgresql").glob("*/bin"))]
    initdb = shutil.which("initdb", path=os.pathsep.join([*debian, PATH]))
    if not initdb:
        raise SystemExit("this needs PostgreSQL; install Debian's postgresql")
    # PostgreSQL does not run as root, which is who the benchmark is in its namespace.
    programs, port, as_nobody = Path(initdb).parent, next(PORTS), ["unshare", "--map-user=65534"]
    settings = [f"port={port}", "unix_socket_directories=", "shared_preload_libraries=pg_stat_statements"]
    with tempfile.TemporaryDirectory(prefix="rig-") as folder:
        run = [*as_nobody, initdb, "-D", folder, "-U", "rig", "-E", "UTF8", "--no-locale"]
        subprocess.run(run, check=True, capture_output=True)
        run = [*as_nobody, str(programs / "postgres"), "-D", folder, *(f"--{setting}" for setting in settings)]
        with subprocess.Popen(run, stderr=subprocess.DEVNULL) as server:
            try:
                url = f"postgres://rig@127.0.0.1:{port}/postgres"
                while subprocess.call([programs / "pg_isready", "-q", "-d", url]) and server.poll() is None:
                    time.sleep(0.05)
                database = Database(Proxy(server.pid, port, MODE, 0), programs, url, target)
                database.ask("CREATE EXTENSION pg_stat_statements")
                yield database
            finally:
                server.send_signal(signal.SIGQUIT)


def fill(database: Database) -> None:
    database.ask(
        "INSERT INTO facts (key, kind, endpoint, account, scope, lapses_at, renewals, slot, thread, provider, "
        "recorded_at, used_at) "
        "SELECT sha256(n::text::bytea), 'issued', 1, 1, '', NULL, 0, 'reasoning', 't', 'p', at, at "
        f"FROM generate_series(1, {LEDGER_ROWS}) AS n, CAST(extract(epoch FROM now()) * 1000 AS BIGINT) AS at"
    )
    database.ask("VACUUM ANALYZE")
    database.ask("CHECKPOINT")


def one_by_one(database: Database, cases: dict[str, tuple[Proxy, Row]], size: str, rounds: int = 5) -> Iterator[Row]:
    """The cases take turns, so machine noise hits all alike."""
    history, count = SIZES[size]
    seen: dict[str, list[Row]] = {name: [] for name in cases}
    costs = {name: [0.0, 0.0, 0.0] for name in cases}
    for proxy, key in cases.values():
        proxy.load(history=history, **key, **TURN)  # the first turn of a thread has its blobs to record
    for _ in range(rounds):
        for name, (proxy, key) in cases.items():
            statements, database_cpu = database.statements(), database.process.settled_cpu_ms()
            verdicts, cpu = proxy.timed(history=history, count=count, **key, **TURN)
            time.sleep(0.5)  # for the last rows to reach the log and the sums
            cost = cpu, database.process.cpu_ms() - database_cpu, database.statements() - statements
            costs[name] = [sum(pair) for pair in zip(costs[name], cost, strict=True)]
            seen[name] += verdicts
    for name, verdicts in seen.items():
        cpu, database_cpu, statements_each = (total / len(verdicts) for total in costs[name])
        figures = {
            "cpu_ms_per_request": cpu,
            "first_p50_ms": median(verdict["first_ms"] or 0 for verdict in verdicts),
            "total_p50_ms": median(verdict["total_ms"] for verdict in verdicts),
        }
        if name != "sqlite":
            figures |= {"database_cpu_ms_per_request": database_cpu, "statements_per_request": statements_each}
        yield row(f"{name}/{size}", MODE, verdicts, "ferrodex", **figures)


@dataclass
class Gateway:
    """Two replicas on one database, and sixteen people who each have a limited key."""

    database: Database
    replicas: list[Proxy]
    keys: list[str]

    def converse(self, size: str, count: int) -> list[Row]:
        """Everyone sends `count` turns, as fast as the replicas answer."""

        def converse_as(n: int) -> list[Row]:
            return self.replicas[n % 2].load(history=SIZES[size][0], count=count, key=self.keys[n], **TURN)

        with ThreadPoolExecutor(len(self.keys)) as pool:
            return [verdict for some in pool.map(converse_as, range(len(self.keys))) for verdict in some]

    def costs_so_far(self) -> dict[str, float]:
        disk, wal = self.database.kilobytes()
        return {
            "cpu_ms_per_request": sum(replica.settled_cpu_ms() for replica in self.replicas),
            "database_cpu_ms_per_request": self.database.process.settled_cpu_ms(),
            "disk_kb_per_request": disk,
            "wal_kb_per_request": wal,
        }


@contextmanager
def gateway(target: Target) -> Iterator[Gateway]:
    with postgres(target) as database, ExitStack() as stack:
        replicas = [stack.enter_context(running(target, MODE, databaseUrl=database.url)) for _ in range(2)]
        fill(database)
        yield Gateway(database, replicas, [database.issue(f"person-{n}", LIMITS) for n in range(16)])


def all_at_once(gateways: dict[str, Gateway], size: str, rounds: int = 4) -> Iterator[Row]:
    """The gateways take turns, so machine noise hits all alike."""
    for one in gateways.values():
        one.converse(size, 1)
    before = {name: one.costs_so_far() for name, one in gateways.items()}
    seen: dict[str, list[Row]] = {name: [] for name in gateways}
    seconds = dict.fromkeys(gateways, 0.0)
    for _ in range(rounds):
        for name, one in gateways.items():
            began = time.monotonic()
            seen[name] += one.converse(size, 200)
            seconds[name] += time.monotonic() - began
            time.sleep(0.5)  # for the last rows to reach the log and the sums
    for name, verdicts in seen.items():
        after = gateways[name].costs_so_far()
        figures = {cost: (after[cost] - before[name][cost]) / len(verdicts) for cost in after}
        yield row(
            f"busy/{size}", MODE, verdicts, name, **figures, between_turns_ms=1000 * seconds[name] / len(verdicts)
        )


def measure() -> Iterator[Row]:
    with postgres(FERRODEX) as database, ExitStack() as stack:
        alone = stack.enter_context(running(FERRODEX, MODE))
        replicas = [stack.enter_context(running(FERRODEX, MODE, databaseUrl=database.url)) for _ in range(2)]
        fill(database)
        cases: dict[str, tuple[Proxy, Row]] = {
            "sqlite": (alone, {}),
            "postgres": (replicas[0], {"key": database.issue("open", [])}),
            "limited": (replicas[0], {"key": database.issue("limited", LIMITS)}),
        }
        for size in SIZES:
            log("team", size)
            yield from one_by_one(database, cases, size)
    with ExitStack() as stack:
        targets = [FERRODEX, BASELINE] if BASELINE.binary else [FERRODEX]
        gateways = {target.name: stack.enter_context(gateway(target)) for target in targets}
        for size in ("30KB", "1MB"):
            log("team, all at once", size)
            yield from all_at_once(gateways, size)
