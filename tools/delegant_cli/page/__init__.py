"""The page that `delegant explain --html` writes."""

import base64
import hashlib
import json
from importlib import resources
from string import Template

from delegant_cli.console import jsonable
from delegant_cli.explain import Explanation
from delegant_cli.page.layout import lay_out


def render_page(explanation: Explanation, title: str) -> str:
    """One HTML document that loads nothing else."""
    page, style, script = (
        resources.files(__name__).joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    data = {**vars(explanation), "title": title, "layouts": list(map(lay_out, explanation.subgraphs))}
    return Template(page).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Names from the model reach the page only here, and the script only ever shows them as text.
        data=json.dumps(jsonable(data), separators=(",", ":")).replace("<", "\\u003c"),
    )
