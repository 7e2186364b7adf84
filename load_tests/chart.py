"""Draws how many times faster than its peer Tercet is, in each row of a table."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .measurement import LoadTestError
from .report import Comparison, number

_OURS, _THEIRS = "#2563eb", "#cbd5e1"


def draw_chart(comparisons: list[Comparison], title: str, output: Path) -> None:
    """Of a row that was measured more than once, the last figure shows. The file's suffix gives its format."""
    rows = list({(c.row, c.work): c for c in comparisons if c.is_peer and c.ratio}.values())
    if not rows:
        raise LoadTestError("There is no row with a peer's figure to draw.")
    speeds = [(c.ratio or 1) ** (-1 if c.lower_is_better else 1) for c in rows]
    figure = Figure(figsize=(10, 0.9 + 0.5 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ours = axes.barh([place - 0.2 for place in range(len(rows))], speeds, 0.38, color=_OURS)
    theirs = axes.barh([place + 0.2 for place in range(len(rows))], 1, 0.38, color=_THEIRS)
    labels = [f"Tercet {number(c.ours)} {c.unit} ({speed:.1f}x)" for c, speed in zip(rows, speeds, strict=True)]
    axes.bar_label(ours, labels, padding=4, fontsize=8.5, fontweight="bold")
    axes.bar_label(theirs, [f"{c.other} {number(c.theirs)}" for c in rows], padding=4, fontsize=8.5)
    axes.set_yticks(range(len(rows)), [c.work for c in rows], fontsize=9)
    axes.set(xlim=(0, 1.5 * max(1, *speeds)), ylim=(len(rows) - 0.4, -0.6), xticks=[])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(title, fontweight="bold")
    with matplotlib.rc_context({"svg.hashsalt": "tercet"}):  # the same figures give the same ids
        figure.savefig(output, dpi=144)
