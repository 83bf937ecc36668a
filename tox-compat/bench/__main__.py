"""Run workloads on both launchers and print the medians side by side."""

import argparse
import os
import sys
from collections import defaultdict
from contextlib import closing
from statistics import median

from prettytable import PrettyTable

from bench.workloads import WORKLOADS, Measure, Samples, Workload
from harness.lab import Lab, until
from harness.launchers import Program
from harness.site import Site

Results = dict[Measure, dict[Program, list[float]]]


def run(lab: Lab, workload: Workload, program: Program, count: int) -> Samples:
    with closing(Site(lab)) as site:
        samples = workload(site, program, count)
    # The next run starts on an idle cluster.
    until("the namespaces to go", lambda: not site.namespaces())
    return samples


def summary(samples: list[float], unit: str) -> str:
    return f"{median(samples):.1f} {unit} ({min(samples):.1f} to {max(samples):.1f})"


def table(results: Results) -> str:
    rows = PrettyTable(["Median (range)", "Nodepool 11", "Slipway", "Ratio", "Target"], align="l")
    for measure, samples in results.items():
        nodepool, slipway = samples[Program.NODEPOOL], samples[Program.SLIPWAY]
        ratio = median(nodepool) / median(slipway)
        verdict = "met" if ratio >= measure.target_ratio else "MISSED"
        summaries = [summary(each, measure.unit) for each in (nodepool, slipway)]
        rows.add_row(
            [measure.title, *summaries, f"{ratio:.1f}", f"{measure.target_ratio}, {verdict}"]
        )
    return str(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=WORKLOADS, help="run this workload")
    parser.add_argument("--samples", type=int, default=15, help="for each launcher (15)")
    args = parser.parse_args()
    if args.samples < 1:
        parser.error("--samples must be at least 1")
    lab = Lab()
    if lab.has_kubelet:
        parser.error("the lab in SLIPWAY_LAB must be one started with --no-kubelet")

    results: Results = defaultdict(dict)
    for name in args.only or WORKLOADS:
        for program in Program:
            print(f"Measuring {name} on {program}", file=sys.stderr)
            for measure, samples in run(lab, WORKLOADS[name], program, args.samples).items():
                results[measure][program] = samples
    print(table(results))
    print(f"kubernetes driver, {args.samples} samples each, {os.cpu_count()} cores")
    print(f"Slipway: {Program.SLIPWAY.cli}")


if __name__ == "__main__":
    main()
