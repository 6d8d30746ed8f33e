"""YAML as a tree of text that remembers its lines. Nothing is converted, so 3.10 never becomes 3.1."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from builder.errors import BadInput
from builder.system.files import read_text

MAX_BYTES = 2**20
MAX_VALUES = 100_000  # with every alias written out
MAX_DEPTH = 12

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# What pasting and editors leave behind, which the parser's own words do not name.
_PASTED = {
    "```": "Remove the Markdown fences.",
    "\t": "Indent with spaces, not tabs.",
    "\N{NO-BREAK SPACE}": "Replace the no-break spaces with plain ones.",
}
_NULLS = ("", "~", "null", "Null", "NULL")


# A matrix has thousands, and a frozen dataclass is slower to make.
class Node(NamedTuple):
    file: Path
    line: int
    key: str
    value: "str | list[Node] | dict[str, Node] | None"
    size: int = 1

    def error(self, problem: str) -> BadInput:
        return BadInput(f"{self.file}, line {self.line}, {self.key or 'top level'}: {problem}")

    def text(self, pattern: str, expected: str) -> str:
        if not isinstance(self.value, str):
            raise self.error(f"expected {expected}.")
        if not re.fullmatch(pattern, self.value, re.ASCII):
            raise self.error(f"{self.value[:80]!r} is not {expected}.")
        return self.value

    def entries(self) -> "list[Node]":
        if not isinstance(self.value, list | None):
            raise self.error("expected a list, such as [a, b].")
        return self.value or []

    def mapping(self) -> "dict[str, Node]":
        if not isinstance(self.value, dict | None):
            raise self.error("expected `key: value` lines.")
        return self.value or {}

    def named(self, pattern: str, expected: str) -> "dict[str, Node]":
        """A mapping whose keys are names of the user's choosing."""
        for name, child in self.mapping().items():
            child._replace(value=name).text(pattern, expected)
        return self.mapping()

    def fields(self, required: Collection[str], optional: Collection[str] = ()) -> "dict[str, Node]":
        """A mapping with fixed keys. An optional key that is absent reads as empty."""
        found = self.mapping()
        for name, child in found.items():
            if name not in required and name not in optional:
                raise child.error(f"unknown key. The keys here are {', '.join([*required, *optional])}.")
        for name in required:
            if name not in found or found[name].value is None:
                raise self.error(f"`{name}` is missing. Add it.")
        return dict.fromkeys(optional, self._replace(value=None)) | found


def read(path: Path) -> Node:
    content = read_text(path, MAX_BYTES, pipe=True)
    try:
        events = yaml.parse(content, Loader=_Loader)
        roots = [_Reader(path, events).node(next(events), "", 0) for e in events if type(e) is yaml.DocumentStartEvent]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        so_far = "\n".join(content.splitlines()[:line])
        remedy = next((advice for mark, advice in _PASTED.items() if mark in so_far), "Correct that line.")
        raise BadInput(f"{path}, line {line}: not valid YAML: {error.problem}. {remedy}") from error
    except yaml.YAMLError as error:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    roots = [root for root in roots if root.value is not None]
    if len(roots) != 1:
        raise BadInput(f"{path} holds {len(roots)} YAML documents; it must hold exactly one.")
    return roots[0]


class _Reader:
    """Works on the parser's events, so that the limits hold before anything large is built."""

    def __init__(self, file: Path, events: Iterator[yaml.Event]) -> None:
        self._file = file
        self._events = events
        self._anchors: dict[str | None, Node] = {}

    def node(self, event: yaml.Event, key: str, depth: int) -> Node:
        node = Node(self._file, event.start_mark.line + 1 if event.start_mark else 1, key, None)
        if depth > MAX_DEPTH:
            raise node.error(f"nested deeper than the limit of {MAX_DEPTH} levels.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise node.error(f"*{event.anchor} has no finished &{event.anchor} above it.")
            return self._anchors[event.anchor]._replace(line=node.line, key=key)
        if isinstance(event, yaml.ScalarEvent):
            if event.style or event.value not in _NULLS:
                node = Node(node.file, node.line, key, event.value.strip())
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self.node(item, f"{key}[{i}]", depth + 1) for i, item in enumerate(self._children())]
            node = node._replace(value=items, size=1 + sum(item.size for item in items))
        else:
            node = self._mapping(node, depth)
        if node.size > MAX_VALUES:
            raise node.error(f"more than the limit of {MAX_VALUES:,} values once aliases are written out.")
        if isinstance(event, yaml.NodeEvent) and event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, node: Node, depth: int) -> Node:
        found: dict[str, Node] = {}
        for event in self._children():
            label = self.node(event, node.key, depth + 1)
            name = label.text(r"[^\n]{1,200}", "a key")
            child = self.node(next(self._events), f"{node.key}.{name}".lstrip("."), depth + 1)
            if child.line != label.line:
                child = child._replace(line=label.line)
            if name in found:
                raise child.error(f"duplicate key, first on line {found[name].line}. Remove one.")
            found[name] = child
        size = 1 + sum(child.size for child in found.values())
        inherited = found.pop("<<").mapping() if "<<" in found else {}
        return node._replace(value=inherited | found, size=size)
