"""Whether a requirement's marker, or a range of Pythons, holds in our images."""

from functools import lru_cache
from typing import Any

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

PYTHONS = tuple(f"3.{minor}" for minor in range(6, 20))


def environment(python: str) -> dict[str, Any]:
    return {
        "python_version": python,
        "python_full_version": f"{python}.99",
        "implementation_version": f"{python}.99",
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "x86_64",
        "platform_python_implementation": "CPython",
        "implementation_name": "cpython",
        "extra": "",
    }


def applies(requirement: Requirement, python: str) -> bool:
    try:
        return not requirement.marker or requirement.marker.evaluate(environment(python))
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
        return False


@lru_cache(maxsize=256)
def admits(specifier: str, python: str) -> bool:
    """Whether some patch of this Python will do. An image has only one patch of each."""
    allowed = SpecifierSet(specifier)
    return any(allowed.contains(f"{python}.{patch}") for patch in range(40))
