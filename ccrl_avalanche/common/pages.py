"""Self-contained HTML pages, from the templates in `templates/`. Everything put into one is escaped."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure


def render(template: str, **content: Any) -> str:
    pages = Environment(loader=PackageLoader("ccrl_avalanche.common"), autoescape=True, trim_blocks=True)
    return pages.get_template(f"{template}.html.jinja").render(content)


def embedded(figure: Figure) -> str:
    """A figure as the source of an image."""
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", dpi=110)
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
