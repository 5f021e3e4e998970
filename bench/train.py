#!/usr/bin/env python3
"""Runs a mix of turns through an instrumented build, so that the compiler learns which code they use."""

import argparse
import time
from pathlib import Path

from harness import KB, MB, RIG, Row, log, running, server, tally
from run import enter_jail, set_up
from scaling import PATHS, PROTOCOLS, UNHURRIED
from targets import CERTIFICATE, FERRODEX, MOCK_PORT, MODES
from team import LIMITS, MODE, TURN, postgres

LOADS: list[Row] = [
    {"count": 100, "history": 30 * KB},
    {"count": 20, "history": MB},
    {"count": 2, "history": 3 * MB},
    {"count": 2, "deltas": 2000},
    {"streams": 40, "sessions": 40, "history": 200 * KB, "pace_ms": 5},
]
# Long enough for the work that follows a turn, such as moving the journal into the log.
IDLE_SECONDS = 1.5


def check(verdicts: list[Row]) -> None:
    if errors := tally(verdicts)["errors"]:
        raise SystemExit(f"ferrodex failed some requests: {errors}")


def train(mode: str, provider: Row, request: Row) -> None:
    with running(FERRODEX, mode, provider) as proxy:
        for load in LOADS:
            check(proxy.load(**load, **request, **UNHURRIED))
        time.sleep(IDLE_SECONDS)
        # The build writes its counts as it exits.
        proxy.stop()


def train_gateway() -> None:
    with postgres(FERRODEX) as database, running(FERRODEX, MODE, databaseUrl=database.url) as proxy:
        key = database.issue("person", LIMITS)
        check(proxy.load(streams=8, sessions=8, count=100, history=30 * KB, key=key, **TURN))
        proxy.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--jailed", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    FERRODEX.binary = args.binary.resolve(strict=True)
    if not args.jailed:
        set_up([], builds_ferrodex=False)
        enter_jail()
    with server([RIG, "mock", MOCK_PORT, CERTIFICATE], {}, MOCK_PORT):
        for mode in MODES:
            for name, (provider, request) in (PATHS | (PROTOCOLS if mode == "translate" else {})).items():
                log("training", mode, name)
                train(mode, provider, request)
        log("training a gateway")
        train_gateway()


if __name__ == "__main__":
    main()
