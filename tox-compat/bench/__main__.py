"""Run workloads on both launchers and on none, and print the figures side by side."""

import argparse
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from bench import (
    bursts,
    calls,
    full_pool,
    growth,
    history,
    kinds,
    latency,
    listings,
    outages,
    successor,
)
from bench.chart import chart
from bench.figures import misses, tables
from bench.run import Run
from harness.lab import Lab
from harness.launchers import Program

# Growth comes last, because it restarts ZooKeeper.
WORKLOADS: dict[str, Callable[[Run], None]] = {
    "ready": latency.ready,
    "launch": latency.launch,
    "kubernetes": latency.kubernetes,
    "burst": bursts.compared,
    "full": full_pool.long_queue,
    "kubelet": full_pool.real_kubelet,
    "scoped": latency.scoped,
    "calls": calls.per_request,
    "listings": listings.large_site,
    "history": history.reports,
    "fleet": bursts.fleet,
    "kinds": kinds.unrelated_handover,
    "nova": latency.nova,
    "ec2": latency.ec2,
    "slot": latency.slot,
    "successor": successor.compared,
    "outages": outages.compared,
    "growth": growth.tenfold,
}


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=WORKLOADS, help="run this workload")
    parser.add_argument("--samples", type=positive, default=9, help="of single requests (9)")
    parser.add_argument("--tail-samples", type=positive, default=100, help="of ready, launch (100)")
    parser.add_argument("--repeats", type=positive, default=3, help="of longer workloads (3)")
    parser.add_argument(
        "--without-nodepool",
        action="store_true",
        help="or zuul-launcher: they take most of the time",
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios there, as SVG")
    parser.add_argument("--released", type=Path, metavar="FILE", help="the last release's binary")
    args = parser.parse_args()
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"there is no directory {args.chart.parent.absolute()}")
    lab = Lab()
    if lab.has_kubelet:
        parser.error("the lab in SLIPWAY_LAB must be one started with --no-kubelet")
    logging.getLogger("kazoo").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    programs = [Program.SLIPWAY] if args.without_nodepool else list(Program)
    run = Run(lab, programs, args.samples, args.tail_samples, args.repeats, args.released)
    bursts.warm_up(run)
    failed = []
    for name in args.only or WORKLOADS:
        print(f"Measuring {name}", file=sys.stderr)
        try:
            WORKLOADS[name](run)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    print(tables(run.figures))
    for what in run.left_out:
        print(f"Left out: {what}")
    print(f"{args.samples} samples, {args.repeats} repeats, {os.cpu_count()} cores")
    print(f"Slipway: {Program.SLIPWAY.cli}")
    if args.chart:
        args.chart.write_text(chart(run.figures))
    faults = [f"Failed, so that rows are missing: {name}" for name in failed]
    faults += [f"Misses its target: {title}" for title in misses(run.figures)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
