"""Tables as LaTeX, in the style of booktabs."""

import re
from collections.abc import Iterable

from ccrl_avalanche.reports.tables import Best, Table

ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "\n": " "}
)
COLUMN_LETTERS = 52
"""A table with longer lines than this, in small type, spans both columns of a paper."""
# LaTeX sets \@nodocument to \relax at \begin{document}, which tells the two uses apart.
OPENING = r"""% Compile this file alone, or \input it into a paper. Without \usepackage{booktabs} its rules are plain.
\makeatletter
\ifx\@nodocument\relax\def\ccrlend{}\else
\documentclass{article}\usepackage[margin=1cm]{geometry}\IfFileExists{booktabs.sty}{\usepackage{booktabs}}{}
\def\ccrlend{\end{document}}\begin{document}\fi
\makeatother
\providecommand\toprule{\hline}\providecommand\midrule{\hline}\providecommand\bottomrule{\hline}
"""


def document(title: str, tables: Iterable[tuple[str, str, Table]]) -> str:
    """Each table comes with a key and a caption. Its label is tab:TITLE-KEY, so that files can share a paper."""
    stem = "-".join(re.findall(r"[a-z0-9]+", title.lower())[:4]) or "ccrl"
    return OPENING + "".join(_table(f"tab:{stem}-{key}", text, cells) for key, text, cells in tables) + "\\ccrlend\n"


def _table(label: str, caption: str, table: Table) -> str:
    header, *rows = (" & ".join(map(_cell, row)) + r" \\" for row in table)
    letters = sum(max(map(len, column)) + 3 for column in zip(*table, strict=True))
    kind = "table*" if letters > COLUMN_LETTERS else "table"
    lines = [rf"\begin{{{kind}}}[tbp]", r"\centering\small", rf"\caption{{{caption.translate(ESCAPES)}}}"]
    lines += [rf"\label{{{label}}}\smallskip", rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}"]
    lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, rf"\end{{{kind}}}", ""])


def _cell(text: str) -> str:
    """The braces keep a leading [ or * from being read as part of the line break before it."""
    escaped = re.sub(r"^-(?=\d)", "$-$", text.translate(ESCAPES))
    return rf"\textbf{{{escaped}}}" if isinstance(text, Best) else f"{{{escaped}}}"
