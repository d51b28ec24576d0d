"""What a log tells of the machine and of the job, whether or not it shows a known failure."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.catalog import is_integrated
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.rocm.explain.failures import knowledge


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The facts that are shown. Each is None if the log does not tell it, or tells several."""

    vendor: str | None
    """Whose GPU or GPU software the log is of: amd, nvidia, intel or apple."""
    gpu: str | None
    target: str | None
    torch: str | None
    torch_build: str | None
    """What torch was built for: rocm, cuda or cpu."""
    rocm: str | None
    python: str | None
    installer: str | None
    package: str | None


def settle(seen: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return one value for each fact. A fact with several values is left out, and not guessed."""
    facts = {}
    for name, values in seen.items():
        distinct = {_SPELLINGS.get(name, str)(value) for value in values}
        if len(distinct) == 1:
            facts[name] = distinct.pop()
    facts |= _of_devices(seen.get("device") or _targets_named(seen.get("gpu", ())))
    for name in ("failed_target", "named_target"):
        if name in facts:
            facts.setdefault("target", facts[name])
    build = _build_of(facts.get("torch", ""))
    if build == "rocm" and facts.get("torch_build") == "cuda":
        del facts["torch"]  # It was replaced, or is not the one that ran.
    elif build:
        facts["torch_build"] = build
    return facts


def package_name(name: str) -> str:
    """Return the name under which a package is installed, given that or its module's name."""
    spelling = name.lower().replace("_", "-")
    return knowledge().packages.get(spelling, spelling)


def _torch_version(text: str) -> str:
    return unquote(text).lower()


_SPELLINGS: dict[str, Callable[[str], str]] = {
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


def _of_devices(targets: Sequence[str]) -> dict[str, str]:
    """Choose the GPU that is meant, which is the card where an integrated GPU is beside it."""
    cards = [target for target in targets if not is_integrated(target)]
    if len(targets) == 1:
        return {"target": targets[0]}
    if len(cards) != 1:
        return {}
    integrated = next(target for target in targets if is_integrated(target))
    return {"target": cards[0], "beside": integrated, "card_index": str(targets.index(cards[0]))}


def _build_of(torch: str) -> str | None:
    label = torch.partition("+")[2]
    builds = {"rocm": "rocm", "cu": "cuda", "cpu": "cpu"}
    return next((build for start, build in builds.items() if label.startswith(start)), None)
