"""`delegant new`: writes a plugin package that installs and passes the conformance kit as it is."""

import re
import shlex
from importlib import resources, util
from pathlib import Path
from string import Template
from typing import NamedTuple

import click

from delegant import DELEGATES, REGISTERERS, entry_points
from delegant_cli.console import json_option, print_json, say
from delegant_cli.loading import Location

_ENTRY_POINTS = {
    "delegate": {DELEGATES: "$module:${title}Delegate"},
    "ops": {REGISTERERS: "$module", "delegant.examples": "$module.examples:EXAMPLES"},
}
_RESERVED = ("interpreter", "folded", "unresolved")  # `counters` and `placement` give these a meaning.


class Package(NamedTuple):
    name: str
    kind: str
    folder: Path
    files: list[str]


def new(kind: str, name: str, folder: Location | None = None) -> Package:
    """Writes a "delegate" or an "ops" package into `folder`, by default ./NAME, which must hold nothing."""
    if kind not in _ENTRY_POINTS:
        raise ValueError(f"The kind of plugin is 'delegate' or 'ops', not {kind!r}.")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise ValueError(
            f"{name!r} cannot name a package: use letters, then digits, '-' and '_', as in my-npu."
        )
    words = re.split("[-_]", name)
    module = "_".join(["delegant", *words]).lower()
    taken = {point.name for group in (DELEGATES, REGISTERERS) for point in entry_points(group)}
    if name in taken or name in _RESERVED or util.find_spec(module):
        raise ValueError(
            f"The name {name!r} is taken, by Delegant or by an installed package. Choose another."
        )
    root = Path(name if folder is None else folder)
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise ValueError(f"{root} already exists, and is not an empty folder.")

    fields = {"name": name, "module": module, "distribution": module.replace("_", "-")}
    fields["title"] = "".join(word[0].upper() + word[1:] for word in words)
    tables = (
        f'[project.entry-points."{group}"]\n$name = "{to}"\n' for group, to in _ENTRY_POINTS[kind].items()
    )
    fields["entry_points"] = Template("\n".join(tables)).substitute(fields)
    files = {"pyproject.toml": "pyproject", "README.md": "readme", f"src/{module}/__init__.py": kind}
    files |= {f"src/{module}/examples.py": "examples"} if kind == "ops" else {}
    files["tests/test_conformance.py"] = "test"
    for path, template in files.items():
        text = resources.files("delegant_cli").joinpath("templates", f"{template}.tmpl").read_text("utf-8")
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(Template(text).substitute(fields), "utf-8")
    return Package(name, kind, root, list(files))


@click.command("new")
@click.argument("kind", type=click.Choice(list(_ENTRY_POINTS)))
@click.argument("name")
@click.option("--folder", type=click.Path(), help="Where to write the package.  [default: ./NAME]")
@json_option
def command(kind: str, name: str, folder: str | None, as_json: bool) -> None:
    """Start a package for a delegate or for custom ops.

    The package installs and passes `delegant conform NAME` as it is. Nothing is ever overwritten.

    \b
    delegant new delegate my-npu
    delegant new ops my-ops --folder plugins/ops
    """
    package = new(kind, name, folder)
    if as_json:
        print_json(package)
        return
    for path in package.files:
        say(f"Wrote {package.folder / path}")
    say()
    say("Install it and test it:")
    say(f"  pip install -e {shlex.quote(str(package.folder.absolute()))}")
    say(f"  delegant conform {name}")
