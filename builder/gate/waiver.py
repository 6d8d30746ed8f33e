"""Set aside the failures that stand on one GPU and driver. The image still needs a pass elsewhere."""

import re
from collections.abc import Callable
from datetime import datetime

from builder.errors import BadInput
from builder.gate import Verdict, decisions
from builder.gate.decisions import Decision


def for_host(verdict: Verdict, identity: str, gpu: str, driver: str, reason: str, now: datetime) -> list[Decision]:
    """Empty if that is done already. `gpu` may be a part of the name, as T4 is, and `driver` a branch, as 535 is."""
    faults = [fault for fault in verdict.faults if fault.record.level == "gpu"]
    hosts = list(dict.fromkeys(fault.host for fault in faults))
    if not hosts:
        more = " A failure in preflight cannot be waived." if verdict.failures else ""
        raise BadInput(
            f"No failure on a GPU is known of this image.{more} Give a job's failure to `publish --evidence` first."
        )
    meant = _narrow(hosts, lambda host: _words(host[0]) == _words(gpu), lambda host: _within(gpu, host[0]))
    meant = _narrow(meant, lambda host: host[1] == driver, lambda host: host[1].startswith(f"{driver}."))
    if len(meant) != 1:
        choices = "".join(f"\n  --gpu {name!r} --driver {version}" for name, version in meant or hosts)
        problem = "Several hosts fit" if meant else "No failure stands on"
        raise BadInput(f"{problem} {gpu!r} with driver {driver!r}. Choose from:{choices}")
    keys = {fault.record.key for fault in faults if fault.host == meant[0] and not fault.waiver}
    return [decisions.make("waiver", identity, now, reason=reason, overrules=keys, gpu=meant[0][0])] if keys else []


_Host = tuple[str, str]


def _narrow(hosts: list[_Host], exact: Callable[[_Host], bool], loose: Callable[[_Host], bool]) -> list[_Host]:
    return list(filter(exact, hosts)) or list(filter(loose, hosts))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.lower()))


def _within(part: str, name: str) -> bool:
    return f" {_words(part)} " in f" {_words(name)} "
