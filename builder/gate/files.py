"""The files under --evidence. Their content decides, not their names, so a failure counts however it was saved."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from builder.checks import evidence, junit
from builder.checks.evidence import Evidence
from builder.errors import BadInput
from builder.gate import decisions
from builder.gate.decisions import Decision
from builder.gate.dossier import Doubt
from builder.system.files import decode, read_limited

_MOST_FILES = 100_000
_LARGEST_LOG = 64 * 2**20
# The last line of `test.log` and of a Slurm job's output.
_END_OF_OUR_LOG = re.compile(r"^Evidence: .*\.json\s*\Z", re.MULTILINE)
# macOS leaves these in the folders that it shows or copies.
_FINDER = (b"\0\0\0\1Bud1", b"\0\5\x16\7")
# No text has these, and all that is packed does. A terminal's codes are left out.
_BINARY = re.compile(r"[\x00-\x06\x10-\x19]")
# The start of JSON, a record's keys in any quoting, or nothing but base64.
_LIKE_A_RECORD = re.compile(r"""\A[\s\[]*\{|checks_version|outcome\\*["']|\A[\w+/]{60}[\w+/=\r\n]{200,}\Z""")


def read(paths: Iterable[Path]) -> Iterator[tuple[str, Evidence | Decision] | Doubt]:
    """What each file holds, with its name. A damaged one is not searched for its image, so it may concern any."""
    for path in paths:
        is_folder, empty = os.path.isdir(path), True
        for file in _walk(path) if is_folder else [path]:
            try:
                if isinstance(file, Doubt):
                    yield file
                elif found := _read(file, named=not is_folder):
                    yield str(file), found
                else:
                    continue
            except BadInput as error:
                yield _doubt(str(error))
            empty = False
        if is_folder and empty:
            yield _doubt(f"{path} holds no record. Put the jobs' evidence there.")


def _read(file: Path, *, named: bool) -> Evidence | Decision | None:
    """None for a file that cannot be evidence. One that the user has `named` is meant to be, unless it is ours."""
    content = read_limited(file, _LARGEST_LOG, pipe=named)
    try:
        if len(content) > evidence.SIZE_LIMIT:
            raise BadInput(f"{file} is too large for a record, which has up to {evidence.SIZE_LIMIT >> 20} MiB.")
        with suppress(BadInput):
            return decisions.decode(content, str(file))
        return evidence.decode(content, str(file))
    except BadInput as error:
        text = decode(content, "replace")
        if junit.is_ours(content) or _END_OF_OUR_LOG.search(text[-5000:]) or content.startswith(_FINDER):
            return None
        if _BINARY.search(text):
            raise BadInput(f"{file} is packed, or is not text. If it is an archive, unpack it in its place.") from error
        if named or ".json" in file.name.lower() or file.suffix == ".decision" or _LIKE_A_RECORD.search(text):
            raise
        return None


def _walk(top: Path) -> Iterator[Path | Doubt]:
    """Links are followed."""
    waiting, seen, count = [top], set(), 0
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            yield _doubt(f"Cannot read the folder {folder}: {error.strerror}.")
            continue
        if (count := count + len(entries)) > _MOST_FILES:
            raise BadInput(f"{top} holds over {_MOST_FILES:,} files. Give --evidence the folder of the records alone.")
        for path in entries:
            if os.path.isdir(path):
                waiting.append(path)
            else:
                yield path


def _doubt(problem: str) -> Doubt:
    return Doubt(f"{problem} It may hold a failure: replace it, or take it away and test again.")
