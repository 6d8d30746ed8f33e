"""What it means when the engine refuses a container its GPUs, and what to do about it."""

from collections.abc import Sequence

from builder.containers import phrases

_TOOLKIT = "Install NVIDIA's driver and the NVIDIA Container Toolkit and restart Docker, or test on a host with a GPU."
# From toolkit 1.18 a service keeps the list in /var/run/cdi. With or without it, a list there outranks /etc/cdi.
RENEW_CDI = (
    "sudo systemctl restart nvidia-cdi-refresh.service || "
    "{ sudo rm -f /var/run/cdi/nvidia.yaml && sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml; }"
)
# What the engine says, and what it means. No other way of asking would get past these.
_DRIVER_FAULTS = (
    (
        phrases.BASE_REFUSES_DRIVER,
        "The host's NVIDIA driver is too old for this image. Upgrade it, or pick an image by `build-images recommend`.",
    ),
    (
        phrases.DRIVER_MISMATCH,
        "The NVIDIA driver was upgraded, and the old kernel module is still loaded. Restart the host.",
    ),
    (phrases.NO_DRIVER, "The host has no working NVIDIA driver. Install one, and check that `nvidia-smi` works."),
    (phrases.NO_SUCH_GPU, "The host has no such GPU. Choose one that `nvidia-smi -L` lists."),
)
# The first match counts, so what says most about the host comes first.
_HOST_FAULTS = (
    *_DRIVER_FAULTS,
    (
        phrases.STALE_CDI,
        "The host's CDI list of GPUs is missing, is out of date, or lacks this GPU. Check --gpus with `nvidia-smi -L`, "
        f"and make the list with the NVIDIA Container Toolkit: `{RENEW_CDI}`.",
    ),
    (
        phrases.NEEDS_RUNTIME,
        "NVIDIA's toolkit is set to serve only through its own runtime. "
        "Run `sudo nvidia-ctk runtime configure --runtime=docker`, and restart Docker.",
    ),
    (
        phrases.TOOLKIT_INCOMPLETE,
        "A part of the NVIDIA Container Toolkit is missing. Install the package nvidia-container-toolkit again.",
    ),
    (
        phrases.NO_CDI,
        "This Docker does not take CDI names. Write --gpus all or device=N, or use Docker 28.2 or later.",
    ),
    (phrases.NO_GPU_SUPPORT, f"Docker has no GPU support on this host. {_TOOLKIT}"),
)


def of_the_host(refusal: str) -> bool:
    return any(phrases.says(refusal, signs) for signs, _ in _HOST_FAULTS)


def of_the_driver(refusal: str) -> bool:
    return any(phrases.says(refusal, signs) for signs, _ in _DRIVER_FAULTS)


def explain(refusals: Sequence[str]) -> str:
    """`refusals` are the answers to each way of asking."""
    unknown = "Docker could not give the container a GPU. Run `build-images doctor` on the host."
    known = ((meaning, said) for signs, meaning in _HOST_FAULTS for said in refusals if phrases.says(said, signs))
    meaning, said = next(known, (unknown, refusals[0]))
    # That one way is absent says nothing of why a later one, which is there, has failed.
    if phrases.says(said, phrases.NO_GPU_SUPPORT) and not phrases.says(refusals[-1], phrases.NO_GPU_SUPPORT):
        meaning, said = unknown, refusals[-1]
    return f"{meaning} (Docker said: {said.strip()[-400:]})"
