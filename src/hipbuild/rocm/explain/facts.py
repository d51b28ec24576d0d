"""Facts that a log reveals about the machine and the job, such as the GPU and torch version."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.catalog import is_integrated
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.rocm.explain.tables import load_tables


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What a log reveals about the machine and the job, as printed by `hipbuild explain`.

    A field is None if the log shows no value for it, or conflicting values.
    """

    vendor: str | None
    """The vendor of the GPU or of the GPU software: amd, nvidia, intel or apple."""
    gpu: str | None
    target: str | None
    torch: str | None
    torch_build: str | None
    """What torch was built for: rocm, cuda or cpu."""
    rocm: str | None
    python: str | None
    installer: str | None
    package: str | None


def resolve_facts(seen: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Reduce the values seen in a log for each fact, such as `torch`, to a single value.

    A fact with conflicting values is omitted.
    """
    facts = {}
    for name, values in seen.items():
        distinct = {_NORMALIZERS.get(name, str)(value) for value in values}
        if len(distinct) == 1:
            facts[name] = distinct.pop()
    facts |= _device_facts(seen.get("device") or _targets_named(seen.get("gpu", ())))
    for name in ("failed_target", "named_target"):
        if name in facts:
            facts.setdefault("target", facts[name])
    if "wsl" in facts:  # Windows paths show up in WSL too, but the programs run on Linux.
        facts.pop("os", None)
    build = _torch_build(facts.get("torch", ""))
    if build == "rocm" and facts.get("torch_build") == "cuda":
        del facts["torch"]  # That torch was replaced, or is not the one that ran.
    elif build:
        facts["torch_build"] = build
    return facts


def package_name(name: str) -> str:
    """Return a package's distribution name, given that name or the name of one of its modules."""
    normalized = name.lower().replace("_", "-")
    return load_tables().packages.get(normalized, normalized)


def _torch_version(text: str) -> str:
    return unquote(text).lower()


_NORMALIZERS: dict[str, Callable[[str], str]] = {
    "package": package_name,
    "sdist": package_name,
    "torch": _torch_version,
}


def _targets_named(gpus: Sequence[str]) -> list[str]:
    targets: list[str] = []
    for gpu in gpus:
        with suppress(InputError):
            targets += map(str, parse_targets([gpu]))
    return list(dict.fromkeys(targets))


def _device_facts(targets: Sequence[str]) -> dict[str, str]:
    """Return facts about the GPU that a failure concerns, given the targets seen in a log.

    That GPU is the only GPU, or else the only discrete one. Otherwise the result is empty.
    """
    cards = [target for target in targets if not is_integrated(target)]
    if len(targets) == 1:
        return {"target": targets[0]}
    if len(cards) != 1:
        return {}
    integrated = next(target for target in targets if is_integrated(target))
    return {"target": cards[0], "beside": integrated, "card_index": str(targets.index(cards[0]))}


def _torch_build(torch: str) -> str | None:
    local_version = torch.partition("+")[2]
    builds = {"rocm": "rocm", "cu": "cuda", "cpu": "cpu"}
    matching = (build for prefix, build in builds.items() if local_version.startswith(prefix))
    return next(matching, None)
