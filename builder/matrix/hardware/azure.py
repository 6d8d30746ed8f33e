"""The GPU in each Azure VM size."""

import difflib
import re
from dataclasses import dataclass

from builder.errors import BadInput
from builder.matrix.hardware.gpus import Gpu, find_gpu

# GPU, sizes without `Standard_`, and the day on which Azure retired them.
_RETIRED = (
    ("K80", "NC6 NC12 NC24 NC24r", "2023-09-06"),
    ("P100", "NC6s_v2 NC12s_v2 NC24s_v2 NC24rs_v2", "2023-09-06"),
    ("P40", "ND6s ND12s ND24s ND24rs", "2023-09-06"),
    ("M60", "NV6 NV12 NV24", "2023-09-06"),
    ("V100", "NC6s_v3 NC12s_v3 NC24s_v3 NC24rs_v3", "2025-09-30"),
    ("M60", "NV12s_v3 NV24s_v3 NV48s_v3", "2026-09-30"),
)
# GPU, sizes, note.
_SERIES = (
    ("V100", "ND40rs_v2", None),
    ("T4", "NC4as_T4_v3 NC8as_T4_v3 NC16as_T4_v3 NC64as_T4_v3", None),
    ("A100", "NC24ads_A100_v4 NC48ads_A100_v4 NC96ads_A100_v4 ND96asr_v4 ND96amsr_A100_v4", None),
    ("A100", "ND96ams_A100_v4", None),
    ("A10", "NV6ads_A10_v5 NV12ads_A10_v5 NV18ads_A10_v5", "This size has a share of one GPU, on the GRID driver."),
    ("A10", "NV36ads_A10_v5 NV36adms_A10_v5 NV72ads_A10_v5", "This size uses the GRID driver."),
    ("H100", "NC40ads_H100_v5 NC80adis_H100_v5 NCC40ads_H100_v5 ND96isr_H100_v5 ND96isrf_H100_v5", None),
    ("H100", "ND96is_H100_v5 ND96is_flex_H100_v5 ND96is_noIB_H100_v5", None),
    ("H200", "ND96is_H200_v5 ND96isr_H200_v5 ND96isrf_H200_v5", None),
    ("GB200", "ND128isr_NDR_GB200_v6", None),
    ("GB300", "ND128isr_GB300_v6 ND128isr_NDR_GB300_v6", None),
    (
        "RTX PRO 6000 Blackwell Server Edition",
        " ".join(f"NC{cores}ds_xl_RTXPRO6000BSE_v6" for cores in (36, 72, 144, 288)),
        "This size uses the GRID driver.",
    ),
)
# Every size with a GPU is in the N family, where NG, NV v4 and the named accelerators are AMD's.
_NO_NVIDIA = r"[a-mo-z][a-z]?\d+(-\d+)?[a-z]*(_\w+)?|ng\d\w+|nv\d+as_v4|n\w+_(mi300x|v710)_v\d"


@dataclass(frozen=True, kw_only=True)
class VmSize:
    name: str
    gpu: Gpu | None
    note: str | None = None
    retired: bool = False


def sizes() -> list[VmSize]:
    retired = [(gpu, names, f"Azure retired this size on {day}.") for gpu, names, day in _RETIRED]
    return [
        VmSize(name=f"Standard_{name}", gpu=find_gpu(gpu), note=note, retired=series is retired)
        for series in (retired, _SERIES)
        for gpu, names, note in series
        for name in names.split()
    ]


def _key(name: str) -> str:
    return re.sub(r"\s+", "_", name.strip().lower()).removeprefix("standard_").removesuffix("_promo")


def looks_like_size(text: str) -> bool:
    return bool(re.match(r"standard[_ ]|n(cc|[cdv])\d", text.strip().lower()))


def find_size(name: str) -> VmSize:
    known = {_key(size.name): size for size in sizes()}
    key = _key(name[:80])
    if key in known:
        return known[key]
    if name.strip().lower().startswith("standard") and re.fullmatch(_NO_NVIDIA, key, re.ASCII):
        return VmSize(name=name.strip(), gpu=None)
    close = difflib.get_close_matches(key, [each for each in known if not known[each].retired], n=1)
    example = known[close[0]].name if close else "Standard_NC4as_T4_v3"
    raise BadInput(
        f"{name[:80]!r} is not an Azure GPU size that this release knows. "
        f"Write it like {example}, or name its GPU with --gpu."
    )
