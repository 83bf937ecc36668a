"""The rows that have a target beside Nodepool, as bars on a logarithmic scale."""

from html import escape
from math import ceil, log10

from bench.figures import Figures, number, ratio
from harness.launchers import Program

LEFT, WIDTH, RIGHT, TOP, ROW = 440, 400, 50, 56, 28
BAR, INK, GRID = "#2f6fba", "#222", "#ddd"


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{INK}">{escape(words)}</text>'


def line(x: float, top: float, bottom: float, colour: str) -> str:
    return f'<path d="M{x:.0f} {top}V{bottom}" stroke="{colour}" stroke-width="2"/>'


def chart(figures: Figures) -> str:
    rows = [
        (measure.title, found, measure.target)
        for measure, row in figures.items()
        if measure.target and Program.NODEPOOL in row and (found := ratio(row))
    ]
    decades = ceil(log10(max([10, *(max(found, target) for _, found, target in rows)])))
    bottom = TOP + ROW * len(rows)

    def x(times: float) -> float:
        return LEFT + WIDTH * log10(max(times, 1)) / decades

    parts = [text(12, 26, "How many times less than Nodepool 11. The black mark is the target.")]
    for times in (10**decade for decade in range(decades + 1)):
        parts += [line(x(times), TOP - 6, bottom, GRID)]
        parts += [text(x(times), bottom + 18, f"{times:,}", "middle")]
    for index, (title, found, target) in enumerate(rows):
        y = TOP + ROW * index
        parts += [
            text(LEFT - 10, y + 14, title, "end"),
            f'<rect x="{LEFT}" y="{y}" width="{x(found) - LEFT:.0f}" height="18" fill="{BAR}"/>',
            line(x(target), y - 3, y + 21, INK),
            text(x(max(found, target)) + 6, y + 14, number(found)),
        ]
    size = f'width="{LEFT + WIDTH + RIGHT}" height="{bottom + 32}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
