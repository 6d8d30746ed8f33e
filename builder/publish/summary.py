"""An image's proof, for people and for programs."""

from typing import Any

from builder.containers import labels
from builder.gate.proof import Proof
from builder.system import console


def as_json(proof: Proof) -> dict[str, Any]:
    image, verdict = proof.image, proof.verdict
    return {
        "reference": image.reference,
        "digest": image.digest,
        "identity": image.identity,
        "tag": None if image.derived else image.labels.get(labels.TAG),
        "built_from": image.labels.get(labels.TAG) if image.derived else None,
        "standin": image.standin,
        "size": image.size,
        "compression": image.compression,
        "state": verdict.state,
        "reasons": verdict.reasons,
        "passes": verdict.passes,
        "known_bad": verdict.known_bad,
        "withdrawals": [{"date": each.date, "reason": each.reason} for each in verdict.withdrawals],
        "signed": proof.signed,
        "sbom": proof.sbom,
        "labels": image.labels,
        "evidence": proof.records,
    }


def as_text(proof: Proof) -> str:
    image, verdict = proof.image, proof.verdict
    base = image.labels.get(labels.BASE_NAME, "unknown")
    cell = image.labels.get(labels.TAG, "none: this tool did not build it")
    facts = {
        "Image": image.reference,
        "Cell": f"none: a user's image, built FROM {cell}" if image.derived else cell,
        "Base": f"{base} (a stand-in, not nvidia/cuda)" if image.standin else base,
        "Size": f"{image.size / 1e6:,.0f} MB as {image.compression}",
        "State": verdict.state,
        "Signature": "attached; `cosign verify` tells whose it is" if proof.signed else "none",
        "SBOM": f"CycloneDX, blob {proof.sbom}" if proof.sbom else "none",
    }
    parts = ["\n".join(f"{name:<10} {value}" for name, value in facts.items())]
    if verdict.passes:
        rows = [(run.gpu, run.capability, run.driver or "unknown", run.started[:10]) for run in verdict.passes]
        parts.append(console.table(("PASSED ON", "CAPABILITY", "DRIVER", "DATE"), rows))
    if lines := [*verdict.reasons, *map(str, verdict.known_bad)]:
        parts.append("\n".join(lines))
    return "\n\n".join(parts)
