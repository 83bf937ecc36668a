"""The results, and their tables."""

from dataclasses import dataclass
from itertools import groupby
from statistics import median

from prettytable import PrettyTable, TableStyle

from harness.launchers import Program

FLOOR = "floor"
ZUUL_LAUNCHER = "zuul-launcher"
# The columns that Slipway's is compared with. A row has at most one of them.
RIVALS = Program.NODEPOOL, ZUUL_LAUNCHER
MISSES = "MISSES"
HEADINGS = {Program.NODEPOOL: "Nodepool 11", Program.SLIPWAY: "Slipway", FLOOR: "Floor"}


@dataclass(frozen=True)
class Measure:
    """One row. Less is better."""

    title: str
    unit: str
    # How many times better than its rival Slipway has to be.
    target: int | None = None
    table: str = "Beside Nodepool"
    # Bounds on the last column: on each sample, and on its median as a multiple of the first's.
    at_most: float | None = None
    grows_at_most: float | None = None


# The samples of each row, by column.
Row = dict[str, list[float]]
Figures = dict[Measure, Row]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 10 else f"{value:.2g}"


def ratio(row: Row) -> float | None:
    rival = next((row[column] for column in RIVALS if column in row), None)
    if not rival or Program.SLIPWAY not in row:
        return None
    return median(rival) / median(row[Program.SLIPWAY])


def cell(samples: list[float], unit: str) -> str:
    if not samples:
        return ""
    spread = f" ({number(min(samples))} to {number(max(samples))})" if len(samples) > 1 else ""
    return f"{number(median(samples))} {unit}".rstrip() + spread


def bounds(measure: Measure, row: Row) -> str:
    columns, checks = list(row.values()), []
    if (times := measure.grows_at_most) and len(columns) > 1:
        checks.append((median(columns[-1]) <= median(columns[0]) * times, f"{times:.3g} times"))
    if measure.at_most is not None:
        checks.append((max(columns[-1]) <= measure.at_most, f"{measure.at_most:,} {measure.unit}"))
    return ", ".join(f"{'within' if holds else MISSES} {bound}" for holds, bound in checks)


def verdict(measure: Measure, row: Row) -> str:
    if (found := ratio(row)) is None:
        return bounds(measure, row)
    if measure.target is None:
        return number(found)
    return f"{number(found)} ({'target' if found >= measure.target else MISSES} {measure.target})"


def misses(figures: Figures) -> list[str]:
    return [measure.title for measure, row in figures.items() if MISSES in verdict(measure, row)]


def table(title: str, figures: Figures) -> str:
    columns = list(dict.fromkeys(column for row in figures.values() for column in row))
    if Program.NODEPOOL in columns:
        columns = [Program.NODEPOOL, FLOOR, Program.SLIPWAY]
    rows = PrettyTable([title, *(HEADINGS.get(column, column) for column in columns)])
    for measure, row in figures.items():
        rows.add_row([measure.title, *(cell(row.get(it, []), measure.unit) for it in columns)])
    if any(verdicts := [verdict(*each) for each in figures.items()]):
        rows.add_column("Ratio" if set(RIVALS) & set(columns) else "Bounds", verdicts)
    rows.set_style(TableStyle.MARKDOWN)
    rows.align = "l"
    return str(rows)


def tables(figures: Figures) -> str:
    """In Markdown. A cell has the median, and the range in brackets."""
    rows = groupby(sorted(figures.items(), key=lambda it: it[0].table), lambda it: it[0].table)
    return "\n\n".join(table(title, dict(each)) for title, each in rows)
