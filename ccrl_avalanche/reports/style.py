"""The look of a figure that goes into a paper at its natural size."""

import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

POINTS = 7
"""The smallest type, which is about that of a footnote."""
STYLE: Any = {
    "font.size": POINTS + 1,
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], POINTS),
    **dict.fromkeys(["axes.titlesize", "figure.titlesize", "figure.labelsize"], POINTS + 1),
    **dict.fromkeys(["pdf.fonttype", "ps.fonttype"], 42),  # embedded TrueType; publishers refuse the default, Type 3
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # users' names stay text
    "axes.formatter.useoffset": False,
}
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000")
"""Okabe and Ito's, which people who are colour-blind can tell apart. Their yellow is too pale for a thin line."""
MARKERS = "os^DvPX<>*h"
"""Eleven, so that 77 methods each get their own pair of colour and marker."""
LINES = ("-", "-.", ":")
"""For each round of the colours. Dashes are the floor's."""
LETTERS_AN_INCH = 17
LINE_INCHES = 0.15


class PaperFigure(Figure):
    """Keeps its style, embedded fonts included, whoever saves it."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context(STYLE):
            super().savefig(*args, **kwargs)


def styles(names: Iterable[str]) -> dict[str, dict[str, str]]:
    return {
        name: {
            "color": COLOURS[i % len(COLOURS)],
            "marker": MARKERS[i % len(MARKERS)],
            "linestyle": LINES[i // len(COLOURS) % len(LINES)],
        }
        for i, name in enumerate(dict.fromkeys(names))
    }


def wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(inches * LETTERS_AN_INCH))


def add_legend(figure: Figure, entries: Iterable[tuple[Any, str]]) -> None:
    """Below the panels, in as many columns as fit. The figure grows to hold it, so that nothing shrinks."""
    width, height = figure.get_size_inches()
    handles, labels = zip(*((handle, wrapped(label, min(width - 0.7, 2.6))) for handle, label in entries), strict=True)
    longest = max(len(line) for label in labels for line in label.splitlines() or [""])
    columns = max(1, min(len(labels), int(width / (longest / LETTERS_AN_INCH + 0.45))))
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, columnspacing=1, handlelength=2.4
    )
    figure.set_size_inches(width, height + legend.get_window_extent().height / figure.dpi)
