"""A compact record of a run over the matrix: one line for each cell. It informs; only evidence opens the gate."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from builder import gate
from builder.checks.evidence import CHECKS_VERSION
from builder.errors import BadInput
from builder.system.files import parse_json, read_limited, write_atomic
from builder.system.mutex import exclusive

FORMAT = 1
FILE_NAME = "results.json"

Check = Literal["passed", "failed", "not run"]


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    tag: str
    recipe: str  # the start of the hash of its Dockerfiles and locks
    checks_version: int
    date: str
    standin: bool
    size_mb: int
    preflight: Check
    cpu: Check  # the GPU tests' code, with the CPU as its device
    gpu: Check
    failure: str | None = None

    @property
    def state(self) -> gate.State:
        return gate.state_of(failed=bool(self.failure), preflight=self.preflight == "passed", gpu=self.gpu == "passed")

    def is_current(self, recipe: str) -> bool:
        return self.recipe == short(recipe) and self.checks_version == CHECKS_VERSION


class _File(msgspec.Struct):
    format: int
    cells: list[Entry]


def short(recipe: str) -> str:
    return recipe[:16]


def read(path: Path) -> dict[str, Entry]:
    if not path.exists():
        return {}
    content = parse_json(
        read_limited(path, 8 * 2**20),
        _File,
        lambda error: BadInput(f"{path} is not a results file: {error}. Restore it, or name another file."),
    )
    if content.format != FORMAT:
        raise BadInput(f"{path} has results format {content.format}; this reads {FORMAT}. Upgrade tf-gpu-images.")
    return {entry.tag: entry for entry in content.cells}


def add(path: Path, entry: Entry) -> None:
    with exclusive("results"):
        entries = read(path) | {entry.tag: entry}
        lines = ",\n".join(f"    {msgspec.json.encode(entries[tag]).decode()}" for tag in sorted(entries))
        text = f'{{\n  "format": {FORMAT},\n  "note": "{note(entries)}",\n  "cells": [\n{lines}\n  ]\n}}\n'
        write_atomic(Path(os.path.realpath(path)), text)  # A link stays a link.


def note(entries: Mapping[str, Entry]) -> str:
    standins = sum(entry.standin for entry in entries.values())
    on_gpu = sum(entry.gpu != "not run" for entry in entries.values())
    base = "All were" if standins == len(entries) else f"{standins} were"
    return f"{len(entries)} images. {base} built on a stand-in base. {on_gpu or 'None'} ran on a real GPU."
