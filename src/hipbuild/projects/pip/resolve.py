"""The pins and options with which pip takes the chosen wheels and a ROCm torch, and no others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from hipbuild.base.errors import InputError
from hipbuild.base.files import url_of
from hipbuild.base.redaction import redact
from hipbuild.gfx.target import Target
from hipbuild.interpreter import Interpreter, find_interpreter
from hipbuild.projects.choice.building import Wanted, WheelChoice, known_names
from hipbuild.projects.choice.targets import targets_without_project
from hipbuild.projects.choice.torch_index import TorchIndex
from hipbuild.projects.choice.wheels import Pick, torch_requirements
from hipbuild.projects.request import UseRequest
from hipbuild.pytorch.hip import TorchHip, hip_in_label, installed_torch_hip
from hipbuild.pytorch.packages import accepts_torch, patterns_of
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.reader import Reader

Stated = Callable[[str], list[Requirement]]
"""Gives the requirements that the project has for a name."""


@dataclass
class PipPlan:
    """What a project that pip installs must say."""

    wheels: dict[str, tuple[Pick, Requirement]] = field(default_factory=dict)
    """By name: the wheel, and the requirement that pins it."""
    torch_pins: list[Requirement] = field(default_factory=list)
    torch_index: TorchIndex | None = None

    @property
    def torch_option(self) -> list[str]:
        """The line that lets pip find that torch, if it is not installed already."""
        index = self.torch_index
        option = "--find-links" if index and index.is_flat else "--extra-index-url"
        return [f"{option} {redact(index.url)}"] if index else []


def plan_for_pip(
    request: UseRequest, names: Sequence[str], stated: Stated, reader: Reader, settings: Settings
) -> PipPlan:
    """Choose one wheel for each name, and the torch to go with them."""
    if not (names or request.torch_index):
        hint = "name one that `hipbuild index list` shows"
        raise InputError("bad-usage", "no wheel was named", hint=hint)
    python = find_interpreter(settings.python, request.path.parent)
    gpus = targets_without_project(
        reader, known_names(names, reader, settings), settings, is_needed=bool(names)
    )
    url = request.torch_index
    plan = PipPlan(
        torch_index=TorchIndex(url=url, python=python, settings=settings) if url else None
    )
    torch = _torch_for(plan.torch_index, python, stated("torch"), upgrade=request.upgrade)
    choice = WheelChoice(
        reader=reader,
        settings=settings,
        python=python,
        gpus=gpus,
        torch=torch,
        torch_index=url,
        torch_may_change=bool(url),
        may_mix_releases=False,
        may_build=request.may_build,
        needs_one_wheel=True,
    )
    for name, asked in map(choice.find, names):
        pins = [
            each.version
            for found in stated(name)
            for each in found.specifier
            if "+" in each.version
        ]
        bounds = (
            SpecifierSet()
            if pins
            else SpecifierSet(",".join(str(r.specifier) for r in stated(name)))
        )
        (pick,) = choice.pick(Wanted(name, asked, bounds, () if request.upgrade else pins))
        plan.wheels[name] = pick, _pinned(name, pick.version, asked.extras)
    plan.torch_pins = _torch_pins(plan, torch, stated, gpus)
    return plan


def index_url_of(pick: Pick, reader: Reader) -> str:
    """Return the URL of the index that lists a wheel."""
    if isinstance(reader.location, Path):
        return url_of(reader.location / pick.index / "simple")
    return f"{reader}/{pick.index}/simple"


def _torch_for(
    index: TorchIndex | None, python: Interpreter, stated: list[Requirement], *, upgrade: bool
) -> TorchHip | None:
    pins = (each.version for found in stated for each in found.specifier if "+rocm" in each.version)
    pin = next(pins, None)
    if index:
        is_kept = pin and not upgrade and index.has(f"torch=={pin}")
        bounds = [each for each in stated if "+" not in str(each.specifier)]
        return index.hip_of(pin if pin and is_kept else index.newest(bounds))
    hip = hip_in_label(pin, "the pinned torch") if pin else None
    return (
        replace(hip, release=pin) if hip else installed_torch_hip(python.torch, python.executable)
    )


def _torch_pins(
    plan: PipPlan, torch: TorchHip | None, stated: Stated, gpus: Sequence[Target]
) -> list[Requirement]:
    wanted = [
        each for pick, _ in plan.wheels.values() for each in torch_requirements(pick.manifest)
    ]
    version, index = torch.release if torch else None, plan.torch_index
    if not index:
        if wanted and not version:
            raise InputError(
                "no-rocm-torch",
                "the wheel needs torch, and pip would take PyPI's, which is a CUDA build",
                hint="add --torch-index URL, or name a Python that has a ROCm torch with --python",
            )
        return [_pinned("torch", version, ())] if version and (wanted or stated("torch")) else []
    if not (version and all(accepts_torch(each, version) for each in wanted)):
        version = index.newest(wanted)
    extras = {extra for each in stated("torch") for extra in each.extras}
    companions = [name for name in patterns_of("companions") if stated(name) and index.has(name)]
    found = index.set_for(version, gpus, extras, companions)
    return [
        _pinned(name, pin, found.extras if name in ("torch", *companions) else ())
        for name, pin in (dict(found.versions) | dict(found.companions)).items()
    ]


def _pinned(name: str, version: str, extras: Iterable[str]) -> Requirement:
    requirement = Requirement(f"{name}=={version}")
    requirement.extras = set(extras)
    return requirement
