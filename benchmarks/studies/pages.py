"""Puts measured tables into the docs, so that no figure is copied by hand."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
PICTURES = DOCS / "pictures"
RESULTS = Path(__file__).parents[1] / "results"


def markdown(table: list[list[str]]) -> str:
    header, *rows = table
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def replace_block(page: str, name: str, text: str) -> None:
    """Fill the space between `<!-- name -->` and `<!-- end -->`."""
    path = DOCS / page
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    content, count = block.subn(lambda found: found[1] + text + found[2], path.read_text(encoding="utf-8"))
    if count != 1:
        raise SystemExit(f"{path} needs one block named {name}")
    path.write_text(content, encoding="utf-8")
