#!/usr/bin/env python3
"""Measures ferrodex and its peers side by side against a mock provider. See docs/performance.md."""

import argparse
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import link
import peers
import report
import scaling
import team
from harness import PATH, RIG, Row, log, server
from slow_link import FAR, NEAR
from targets import (
    AIOHTTP,
    BASELINE,
    CACHE,
    CERTIFICATE,
    CODEX,
    FERRODEX,
    MOCK_PORT,
    MODES,
    NGINX,
    TARGETS,
    Package,
    Target,
)

PARTS = ("peers", "scaling", "team", "search", "link")


def set_up(packages: list[Package], builds_ferrodex: bool) -> None:
    # One at a time, so that the rig's features do not reach the binary under test.
    for package in ["ferrodex-bench"] + ["ferrodex"] * builds_ferrodex:
        subprocess.run(
            ["cargo", "build", "--profile", "dist", "--locked", "-p", package], cwd=Path(__file__).parent, check=True
        )
    CACHE.mkdir(parents=True, exist_ok=True)
    request = (
        "openssl req -x509 -newkey rsa:2048 -noenc -days 2 -subj /CN=mock "
        f"-addext subjectAltName=IP:127.0.0.1,IP:{NEAR},IP:{FAR} -addext basicConstraints=CA:FALSE"
    )
    subprocess.run([*request.split(), "-keyout", CERTIFICATE, "-out", CERTIFICATE], check=True, capture_output=True)
    for needed in packages:
        if needed.install and not (needed.path / ".installed").exists():
            log("installing", needed.name, needed.version)
            needed.path.mkdir(exist_ok=True)
            subprocess.run(needed.install.format(version=needed.version), shell=True, cwd=needed.path, check=True)
            (needed.path / ".installed").touch()


def enter_jail() -> None:
    """Runs this script again, with an empty environment, where only loopback exists."""
    unshare = ["unshare", "-n" if os.geteuid() == 0 else "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    inner = ["env", "-i", f"PATH={PATH}", f"RIG_CACHE={CACHE}", sys.executable, "-B", *sys.argv, "--jailed"]
    os.execvp(unshare[0], unshare + inner)


def measure(targets: list[Target], parts: list[str], quick: bool) -> Iterator[Row]:
    if "peers" in parts:
        for mode in MODES:
            able = [target for target in targets if mode in target.modes]
            yield from peers.serial(able, mode, quick)
            yield from peers.crowd(able, mode, quick)
        yield from peers.footprint(targets, quick)
    if "scaling" in parts:
        for workload in (scaling.sizes, scaling.paths, scaling.bystander, scaling.throng):
            for mode in MODES:
                yield from workload(mode)
        yield from scaling.continuation()
        yield from scaling.workers()
        yield from scaling.ledger()
        yield from scaling.soak()
    if "team" in parts:
        yield from team.measure()
    if "search" in parts:
        yield from scaling.unused_search()
    if "link" in parts:
        yield from link.measure()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ferrodex", type=Path, metavar="BINARY", help="measure this binary, and build none")
    parser.add_argument(
        "--baseline", type=Path, metavar="BINARY", help="an earlier build, for the team part to compare"
    )
    parser.add_argument("--quick", action="store_true", help="fewer samples, and only the workloads of the peers")
    parser.add_argument("--part", choices=PARTS, nargs="+", help="run only these workloads")
    parser.add_argument("--peers", nargs="*", choices=[t.name for t in TARGETS], help="the peers to run beside nginx")
    parser.add_argument("--json", type=Path, default=CACHE / "results.json", metavar="FILE")
    parser.add_argument("--chart", type=Path, metavar="SVG")
    parser.add_argument("--jailed", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()

    FERRODEX.binary = args.ferrodex.resolve(strict=True) if args.ferrodex else RIG.with_name("ferrodex")
    BASELINE.binary = args.baseline and args.baseline.resolve(strict=True)
    parts = args.part or list(PARTS[: 1 if args.quick else 2])
    targets = [t for t in TARGETS if args.peers is None or t.name in args.peers or t in (NGINX, FERRODEX)]
    if not args.jailed:
        set_up([*targets, *([CODEX, AIOHTTP] if "link" in parts else [])], builds_ferrodex=not args.ferrodex)
        enter_jail()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run: this network namespace has more than loopback")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwinds, which stops the servers
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    began = time.monotonic()
    with server([RIG, "mock", MOCK_PORT, CERTIFICATE], {}, MOCK_PORT):
        rows = list(measure(targets, parts, args.quick))
    run = {
        "versions": {t.name: t.version for t in targets},
        "quick": args.quick,
        "cores": os.cpu_count(),
        "load_average": os.getloadavg(),
        "seconds": time.monotonic() - began,
        "rows": rows,
    }
    args.json.write_text(json.dumps(run, indent=1) + "\n")
    if args.chart:
        args.chart.write_text(report.chart(rows))
    print(report.table(rows, list(dict.fromkeys(row["target"] for row in rows))))
    log(f"took {run['seconds']:.0f} s; wrote {args.json}")
    if any(row["target"] == "ferrodex" and row.get("errors") for row in rows):
        sys.exit("ferrodex failed some requests")


if __name__ == "__main__":
    main()
