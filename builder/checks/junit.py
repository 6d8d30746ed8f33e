"""Evidence as JUnit XML. pytest's own would leave out the checks that never reported."""

import re
from xml.etree import ElementTree

from builder.checks.evidence import Evidence

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_START = b'<?xml version="1.0" encoding="utf-8"?>\n'
_ELEMENTS = {"failed": "failure", "skipped": "skipped", "untestable": "skipped"}


def render(record: Evidence) -> bytes:
    title = f"{record.image.tag or record.image.reference} {record.level} tests on {record.device}"
    root = ElementTree.Element("testsuites")
    suite = _add(
        root,
        "testsuite",
        name=title,
        tests=len(record.results),
        failures=len(record.failures),
        errors=0,
        skipped=sum(result.outcome in ("skipped", "untestable") for result in record.results),
        time=record.seconds,
        timestamp=record.started,
    )
    for result in record.results:
        case = _add(suite, "testcase", classname=title, name=result.name, time=result.seconds)
        if result.outcome != "passed":
            _add(case, _ELEMENTS[result.outcome], type=result.outcome, message=result.message)
    ElementTree.indent(root)
    return _START + ElementTree.tostring(root, encoding="unicode").encode() + b"\n"


def is_ours(content: bytes) -> bool:
    """Its messages may quote a record, though it is none."""
    return content.startswith(_START + b"<testsuites>") and content.endswith(b"</testsuites>\n")


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {key: _NOT_XML.sub("", str(value)) for key, value in attributes.items()})
