"""Soak three Slipways and one Nodepool, and print the figures."""

import argparse
import logging
import os
import secrets
import shutil
import signal
import sys
from contextlib import closing

from prettytable import PrettyTable

from endurance.servers import Servers
from endurance.site import Site
from endurance.soak import FEWEST_REQUESTS, LIMITS, LONGEST_JOB_SECONDS, soak
from harness.lab import ROOT
from harness.launchers import Program

EVIDENCE = ROOT / "target/soak"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000, help="in all (10000)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="(random)")
    parser.add_argument(
        "--job-seconds",
        type=float,
        default=LONGEST_JOB_SECONDS,
        help="the most that a job lasts; longer ones let Nodepool keep up (%(default)s)",
    )
    args = parser.parse_args()
    if args.requests < FEWEST_REQUESTS:
        parser.error(f"--requests must be at least {FEWEST_REQUESTS}")
    if not args.job_seconds >= 0:
        parser.error("--job-seconds must be at least 0")
    logging.getLogger("kazoo").setLevel(logging.ERROR)
    # The API server and etcd collect their garbage less often.
    os.environ["GOGC"] = "400"
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    print(f"Seed {args.seed}, {os.cpu_count()} cores, {Program.SLIPWAY.cli}", flush=True)
    # Three servers would take a third of the processor time.
    with Servers.started(ensemble=False) as servers, closing(Site(servers, **LIMITS)) as site:
        try:
            verdict = soak(site, args.requests, args.seed, args.job_seconds)
        finally:
            shutil.rmtree(EVIDENCE, ignore_errors=True)
            shutil.copytree(site.dir, EVIDENCE, ignore=shutil.ignore_patterns("token"))
    table = PrettyTable(header=False, align="l")
    table.add_rows([list(row) for row in verdict.figures.items()])
    print(table, *verdict.breaches, f"The launchers' logs are in {EVIDENCE}", sep="\n")
    print(f"{len(verdict.breaches)} breaches")
    return 1 if verdict.breaches else 0


if __name__ == "__main__":
    sys.exit(main())
