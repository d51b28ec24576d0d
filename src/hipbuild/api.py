"""The functions behind the public API."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild import wheelhouse as store
from hipbuild.binaries import Fit, InspectedFile, InspectedKernel, Inspection, inspect_path
from hipbuild.checks import Check
from hipbuild.config import load_settings
from hipbuild.gfx import Target, parse_targets
from hipbuild.jobs import (
    Artifact,
    Manner,
    Report,
    Request,
    Verified,
    Verifier,
    carry_out,
    orders_of,
)
from hipbuild.wheelhouse import Listed

__all__ = [
    "Artifact",
    "Check",
    "Fit",
    "InspectedFile",
    "InspectedKernel",
    "Inspection",
    "Listed",
    "Verified",
    "Wheelhouse",
    "build",
    "inspect",
    "open_wheelhouse",
    "verify",
]


def build(
    recipe: str | Path,
    *,
    arch: str | Sequence[str] | None = None,
    fat: bool = False,
    ref: str | None = None,
    source: str | Path | None = None,
    options: Mapping[str, bool | int | str] | None = None,
    rocm: str | Path | None = None,
    python: str | Path | None = None,
    wheelhouse: str | Path | None = None,
    jobs: int | None = None,
    offline: bool | None = None,
    update: bool = False,
    require_gpu: bool = False,
    runner: str | Sequence[str] | None = None,
    launcher: bool | None = None,
    image: str | Path | None = None,
    slurm: bool = False,
) -> list[Artifact]:
    """Build, verify and publish a recipe, as `hipbuild wheel` or `binary` does.

    Each argument means what the flag of its name means; None leaves it to the settings.
    Every target is tried, and then the `HipbuildError` with the highest exit code is raised.
    """
    settings = load_settings(
        arch=arch,
        jobs=jobs,
        offline=offline,
        runner=runner,
        launcher=launcher,
        **_as_text(rocm=rocm, python=python, wheelhouse=wheelhouse, image=image),
    )
    request = Request(
        recipes=[os.fspath(recipe)],
        fat=fat,
        ref=ref,
        source=source,
        options=options or {},
    )
    report = Report()
    manner = Manner(update=update, require_gpu=require_gpu, on_slurm=slurm)
    carry_out(orders_of(request, settings), manner, settings, report)
    if report.errors:
        raise max(report.errors, key=lambda error: error.exit_code)
    return report.artifacts


def inspect(
    path: str | Path, *, arch: str | Sequence[str] = (), kernels: bool = False
) -> Inspection:
    """Read a wheel, archive, ELF file, code object or folder, as `hipbuild inspect` does.

    A member that cannot be read has a `fault`. If `path` itself cannot, `InputError` is raised.
    """
    return inspect_path(Path(path), _targets(arch), with_kernels=kernels)


def verify(
    path: str | Path,
    *,
    arch: str | Sequence[str] = (),
    python: str | Path | None = None,
    rocm: str | Path | None = None,
    wheelhouse: str | Path | None = None,
    offline: bool | None = None,
    runner: str | Sequence[str] | None = None,
) -> Verified:
    """Run the checks, as `hipbuild verify` does. One that fails is a result, not an exception.

    Every artifact in a folder is judged, and then an error is raised if one could not be.
    """
    paths = _as_text(rocm=rocm, python=python, wheelhouse=wheelhouse)
    settings = load_settings(offline=offline, runner=runner, **paths)
    verifier = Verifier(settings, _targets(arch), require_gpu=False)
    return verifier.verify_as_one(Path(path))


@dataclass(frozen=True)
class Wheelhouse:
    """A view of a wheelhouse. Get one from `open_wheelhouse`."""

    root: Path

    def artifacts(self, *names: str, arch: str | Sequence[str] = ()) -> list[Listed]:
        """Each file in each of its indexes, as `hipbuild index list` shows them."""
        return list(store.overview(store.Wheelhouse.open(self.root), names, _targets(arch)))


def open_wheelhouse(folder: str | Path | None = None) -> Wheelhouse:
    """By default the one of the settings. `InputError` is raised if there is none."""
    house = store.Wheelhouse.open(load_settings(**_as_text(wheelhouse=folder)).wheelhouse)
    house.check_exists()
    return Wheelhouse(house.root)


def _targets(arch: str | Sequence[str]) -> tuple[Target, ...]:
    return parse_targets([arch] if isinstance(arch, str) else arch)


def _as_text(**paths: str | Path | None) -> dict[str, str | None]:
    return {name: None if path is None else os.fspath(path) for name, path in paths.items()}
