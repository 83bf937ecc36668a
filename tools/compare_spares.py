"""Replay a trace with max-ready and with fixed numbers of spare nodes, and compare the waits."""

import argparse
import csv
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from html import escape
from itertools import pairwise
from os import cpu_count
from pathlib import Path

# Idle hours, and the mean wait in seconds.
Point = tuple[float, float]
Keys = dict[str, float]

BOOT = 90
COUNTS = (0, 1, 2, 5, 10, 15, 20, 25, 30, 45, 60, 70, 80, 100)
FIXED: list[Keys] = [{"min-ready": count} for count in COUNTS]
FOLLOWING = [{"max-ready": 200, "idle-budget": share} for share in (0.05, 0.1, 0.2, 0.4)]
DEFAULT_BUDGET = [it["idle-budget"] for it in FOLLOWING].index(0.2)
LEFT, TOP, WIDTH, HEIGHT, GAP = 60, 70, 370, 240, 70
GREY, BLUE = "#777", "#2f6fba"


def replay(binary: Path, trace: Path, labels: list[str], keys: Keys) -> dict[str, Point]:
    """Every label has these keys, and the pool has no limit."""
    pool = {"name": "main", "labels": [{"name": it, "type": "namespace"} for it in labels]}
    config = {
        "labels": [{"name": it, **keys} for it in labels],
        "providers": [{"name": "any", "driver": "kubernetes", "pools": [pool]}],
    }
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(config, file)
        file.flush()
        command = [binary, "-c", file.name, "replay", "--trace", trace, f"--boot={BOOT}", "--json"]
        found = json.loads(subprocess.check_output(list(map(str, command))))["labels"]
    return {label: (it["idle_hours"], it["mean_wait"]) for label, it in found.items()}


def wait_at(idle: float, fixed: list[Point]) -> float:
    """The wait with a fixed number that idles as long, interpolated."""
    (x0, y0), (x1, y1) = next(pair for pair in pairwise(fixed) if idle <= pair[1][0])
    return y0 + (y1 - y0) * (idle - x0) / (x1 - x0)


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def panel(left: int, label: str, fixed: list[Point], following: list[Point]) -> list[str]:
    most = 500 * (following[-1][0] // 500 + 1)

    def place(point: Point) -> Point:
        return left + WIDTH * point[0] / most, TOP + HEIGHT * (1 - point[1] / BOOT)

    parts = [text(left + WIDTH / 2, TOP + HEIGHT + 40, f"Idle hours of label {label}")]
    for wait in range(0, BOOT + 1, 30):
        _, y = place((0, wait))
        parts += [f'<path d="M{left} {y:.0f}h{WIDTH}" stroke="#ddd"/>']
        parts += [text(left - 8, y + 4, f"{wait} s", "end")]
    for hours in (most * fifth / 5 for fifth in range(6)):
        parts += [text(place((hours, 0))[0], TOP + HEIGHT + 18, f"{hours:,.0f}")]
    shown = [*(it for it in fixed if it[0] < most), (most, wait_at(most, fixed))]
    for points, colour in (shown, GREY), (following, BLUE):
        path = " ".join("{:.0f},{:.0f}".format(*place(it)) for it in points)
        parts += [f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>']
    for keys, (x, y) in zip(FOLLOWING, map(place, following), strict=True):
        parts += [f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4" fill="{BLUE}"/>']
        parts += [text(x - 4, y + 18, str(keys["idle-budget"]), colour=BLUE)]
    return parts


def chart(curves: dict[str, tuple[list[Point], list[Point]]]) -> str:
    parts = [
        text(12, 26, "Mean wait with", "start"),
        text(130, 26, "a fixed min-ready", "start", GREY),
        text(130, 46, "max-ready, at each idle-budget", "start", BLUE),
    ]
    for index, (label, (fixed, following)) in enumerate(curves.items()):
        parts += panel(LEFT + index * (WIDTH + GAP), label, fixed, following)
    size = f'width="{LEFT + len(curves) * (WIDTH + GAP) - 40}" height="{TOP + HEIGHT + 56}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the curves there, as SVG")
    parser.add_argument("--draw", nargs="+", metavar="LABEL", help="only these labels' curves")
    args = parser.parse_args()
    with args.trace.open(encoding="utf-8-sig") as file:
        labels = sorted({row["label"] for row in csv.DictReader(file)})
    with ThreadPoolExecutor(cpu_count()) as threads:
        run = partial(replay, args.binary, args.trace, labels)
        fixed, following = [list(threads.map(run, policies)) for policies in (FIXED, FOLLOWING)]
    curves = {it: ([one[it] for one in fixed], [one[it] for one in following]) for it in labels}
    print("| Label | Idle hours | Mean wait | With a fixed `min-ready` | Ratio |")
    print("|---|---|---|---|---|")
    for label, (points, budgets) in curves.items():
        idle, wait = budgets[DEFAULT_BUDGET]
        other = wait_at(idle, points)
        print(f"| `{label}` | {idle:,.1f} | {wait:.1f} s | {other:.1f} s | {wait / other:.2f} |")
    if args.chart:
        args.chart.write_text(chart({label: curves[label] for label in args.draw or labels}))


if __name__ == "__main__":
    main()
