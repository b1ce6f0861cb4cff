"""Tables as LaTeX that needs no package."""

from collections.abc import Iterable

from ccrl_avalanche.reports.tables import Table

ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "\n": " "}
)
# LaTeX sets \@nodocument to \relax at \begin{document}, which tells the two uses apart.
OPENING = r"""% Compile this file alone, or \input it into a paper.
\makeatletter
\ifx\@nodocument\relax\def\ccrlend{}\else
\documentclass{article}\usepackage[margin=1cm]{geometry}\def\ccrlend{\end{document}}\begin{document}\fi
\makeatother
"""


def document(tables: Iterable[tuple[str, Table]]) -> str:
    return OPENING + "".join(_table(caption, table) for caption, table in tables) + "\\ccrlend\n"


def _table(caption: str, table: Table) -> str:
    # The braces keep a leading [ or * from being read as part of the \\ before it.
    header, *rows = (" & ".join(f"{{{cell.translate(ESCAPES)}}}" for cell in row) + r" \\" for row in table)
    lines = [r"\begin{table}[htbp]", r"\centering\small", rf"\caption{{{caption.translate(ESCAPES)}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])
