"""Read pip's requirements files, by pip's rules."""

import argparse
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NoReturn

from packaging.utils import canonicalize_name

from builder.errors import BadInput
from builder.lock.sources.links import path_of
from builder.matrix.wishes import Line, Unmet
from builder.project.reading import conda_specs, lines
from builder.project.reading.pyproject import Folders
from builder.system import secrets

MOST_FILES = 100
MOST_LINES = 5000
# No one pins this many by hand, and TensorFlow alone brings more.
_SNAPSHOT = 20
_BY_PACKAGE = {"only_binary": "only-binary", "no_binary": "no-binary", "all_releases": "pre", "only_final": "final"}
# The options that take a value, and those that take none.
_WITH_A_VALUE = (
    *("-r --requirement", "-c --constraint", "-i --index-url --pypi-url", "--extra-index-url"),
    *("-f --find-links", "--only-binary", "--no-binary", "--all-releases", "--only-final", "--hash"),
    *("-C --config-settings", "--global-option", "--trusted-host", "--use-feature", "--use-deprecated"),
)
_FLAGS = ("--no-index", "--pre", "--require-hashes", "--prefer-binary", "--no-deps", "--no-cache-dir", "-U --upgrade")
_IDLE = ("trusted_host", "use_feature", "use_deprecated", "prefer_binary", "no_deps", "no_cache_dir", "upgrade")


class _Options(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


@cache
def _parser() -> _Options:
    parser = _Options(add_help=False)
    for names in _WITH_A_VALUE:
        parser.add_argument(*names.split(), action="append", default=[])
    for names in _FLAGS:
        parser.add_argument(*names.split(), action="store_true")
    return parser


class Reader:
    def __init__(self, folders: Folders) -> None:
        self._folders, self._wishes = folders, folders.wishes
        self._open: list[Path] = []
        self._seen: set[tuple[Path, bool]] = set()
        self._count = 0

    def file(self, path: Path, *, constraints: bool = False, pipe: bool = False) -> None:
        """A file that is included twice is read once."""
        real, name = Path(os.path.realpath(path)), lines.label(self._wishes, path)
        if real in self._open:
            raise BadInput(f"{name} includes itself. Remove that -r or -c line.")
        if (real, constraints) in self._seen:
            return
        if len(self._seen) == MOST_FILES:
            raise BadInput(f"{name} is past the limit of {MOST_FILES} included files. Merge some.")
        self._seen.add((real, constraints))
        self._open.append(real)
        self._wishes.lists |= set() if constraints else {name}
        self.lines(_logical(lines.opened(self._wishes, path, pipe=pipe), name), path.parent, constraints=constraints)
        self._open.pop()

    def lines(self, placed: Iterable[tuple[str, str]], beside: Path, *, constraints: bool = False) -> None:
        """Takes each line with its place."""
        found: list[Line] = []
        for text, place in placed:
            self._count += 1
            if self._count > MOST_LINES:
                raise BadInput(f"{place} is past the limit of {MOST_LINES:,} lines. Check that it is the right file.")
            try:
                found += self._line(text, place, beside, constraints)
            except (ValueError, OSError):
                raise BadInput(f"{place} has a malformed option, address or path. Correct it.") from None
        if sum("==" in line.text or line.listed for line in found) >= max(_SNAPSHOT, 0.9 * len(found)):
            found = [replace(line, listed=True) for line in found]
        (self._wishes.constraints if constraints else self._wishes.packages).extend(found)

    def _line(self, text: str, place: str, beside: Path, constraints: bool) -> list[Line]:
        wishes = self._wishes
        if conda_specs.is_listed(text):  # from `conda list --export`
            conda_specs.add(wishes, text, place)
            return []
        text, editable = re.subn(r"^(-e|--editable)[ =]*", "", text)
        # The options begin at the first word with a dash. Windows' backslashes are no escapes there.
        requirement, rest = [*re.split(r"(?:^| )(?=-)", text, maxsplit=1), ""][:2]
        given, unknown = _parser().parse_known_args(shlex.split(re.sub(r"\\(?! )", "/", rest)))
        for word in (word for word in unknown if word.startswith("-")):
            name = re.sub(r"(?<=^-[^-]).*|=.*", "", word)[:40]
            raise BadInput(f"{place}: pip has no option {name} for a requirements file. Remove it.")
        if unknown:
            raise BadInput(f"{place} has more after its option. Put each requirement on a line of its own.")
        for kind, values in (("requirement", given.requirement), ("constraint", given.constraint)):
            for value in values:
                self.file(_included(value, place, beside), constraints=constraints or kind == "constraint")
        self._settings(given, place, beside)
        found = []
        if requirement:
            requirement = (
                re.sub(r"^([\"'])(.*?)\1", r"\2", requirement).replace("\\ ", " ") if editable else requirement
            )
            # pip takes a path from where it is run, which is usually the project's folder.
            starts = [wishes.folder, beside]
            wish = lines.package(wishes, requirement, place, starts, hashes=given.hash, editable=bool(editable))
            found = self._folders.lines(wish)
        if (given.config_settings or given.global_option) and found:
            why = "it has options for its build, which are not passed on"
            wishes.unmet.append(Unmet(line=replace(found[0], hashes=()), why=why, instead="builds it without them"))
        if given.hash and not requirement:
            raise BadInput(f"{place} has a --hash and no requirement. End the line before it with a backslash.")
        return found

    def _settings(self, given: argparse.Namespace, place: str, beside: Path) -> None:
        wishes, starts = self._wishes, [beside, self._wishes.folder]
        for address in given.index_url:  # The last one counts.
            wishes.sources = [each for each in wishes.sources if each.kind != "main"]
            lines.source(wishes, "main", address, place, starts)
        for address in given.extra_index_url:
            lines.source(wishes, "extra", address, place, starts)
        for address in given.find_links:
            lines.source(wishes, "links", address, place, starts)
        flags = {"no-index": given.no_index, "pre :all:": given.pre, "require-hashes": given.require_hashes}
        wishes.rules |= {rule for rule, on in flags.items() if on}
        for option, rule in _BY_PACKAGE.items():
            for name in (name.strip() for value in getattr(given, option) for name in value.split(",")):
                if name == ":none:":
                    wishes.rules -= {f"{rule} {each}" for each in wishes.values(rule)}
                else:
                    wishes.rules.add(f"{rule} {name if name == ':all:' else lines.parse(name, place).name}")
        for option in (option for option in _IDLE if getattr(given, option)):
            wishes.notes.append(f"The option --{canonicalize_name(option)} ({place}) has no effect here.")


def _logical(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Without comments, and joined where they end in a backslash."""
    parts: list[str] = []
    for number, part in enumerate([*text.splitlines(), ""], start=1):
        parts.append(re.sub(r"(^|\s)#.*", "", part).rstrip())
        if parts[-1].endswith("\\"):
            continue
        if line := " ".join("".join(each.removesuffix("\\") for each in parts).replace("--hash", " --hash").split()):
            yield line, f"{name}, line {number + 1 - len(parts)}"
        parts = []


def _included(value: str, place: str, beside: Path) -> Path:
    if "://" in (value := secrets.expand(value, place)) and not value.startswith("file:"):
        raise BadInput(f"{place} includes a file from the network, which could change unseen. Save it in the project.")
    return path_of(value, beside)
