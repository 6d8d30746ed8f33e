"""Read conda's environment.yml."""

import re
from dataclasses import replace
from pathlib import Path

from builder.matrix import document
from builder.matrix.programs import BELOW_PYTHON
from builder.matrix.wishes import Line, Unmet
from builder.project.reading import conda_specs, lines
from builder.project.reading.pyproject import Folders
from builder.project.reading.requirements import Reader


def read(folders: Folders, path: Path) -> None:
    wishes = folders.wishes
    name = lines.label(wishes, path)
    wishes.files.append(name)
    top = document.read(path).mapping()
    entries = top["dependencies"].entries() if "dependencies" in top else []
    specs = [entry for entry in entries if isinstance(entry.value, str)]
    # Nobody asks for those, so a file that pins several of them was exported.
    exported = sum(str(entry.value).partition("=")[0] in BELOW_PYTHON for entry in specs) >= 3
    for entry in specs:
        conda_specs.add(wishes, str(entry.value), f"{name}, line {entry.line}", exported=exported)
    before = len(wishes.packages)
    for section in (entry.fields((), ["pip"])["pip"] for entry in entries if not isinstance(entry.value, str)):
        listed = (each for each in section.entries() if each.value is not None)
        placed = (
            (
                each.text(r"[^\n]*", "a requirement") if not isinstance(each.value, str) else each.value,
                f"{name}, line {each.line}",
            )
            for each in listed
        )
        Reader(folders).lines(placed, path.parent)
    if exported:
        wishes.packages[before:] = [replace(line, listed=True) for line in wishes.packages[before:]]
    for at, channel in enumerate(top["channels"].entries() if "channels" in top and wishes.conda else (), start=1):
        if not conda_specs.is_public(str(channel.value)):
            # An address may hold a token.
            called = channel.value if re.fullmatch(r"[\w-]+", str(channel.value)) else f"number {at}"
            line = Line(text=f"the channel {called}", place=f"{name}, line {channel.line}")
            wishes.unmet.append(
                Unmet(line=line, why="it is not read", instead="takes public packages of the same names")
            )
    for variable, node in top["variables"].mapping().items() if "variables" in top else ():
        line = Line(text=f"the variable {variable}", place=f"{name}, line {node.line}")
        wishes.unmet.append(Unmet(line=line, why="an image holds none of yours. Set it with `exec --env`"))
