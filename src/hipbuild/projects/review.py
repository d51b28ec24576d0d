"""What a user should know of a project once `use` has had its way with it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.wording import listed
from hipbuild.gfx.target import Target, names_of
from hipbuild.interpreter import Interpreter
from hipbuild.network.indexes import credential_variables
from hipbuild.projects.fit import Chooser, Pick, serves, torch_requirements
from hipbuild.projects.lock import (
    Locked,
    ProjectUv,
    cuda_builds,
    foreign_torch,
)
from hipbuild.projects.pyproject import Pyproject
from hipbuild.projects.site_torch import CARRIER
from hipbuild.projects.targets import names_in_use, pinned_builds
from hipbuild.runtime.find import torch_runtime
from hipbuild.wheelhouse.reader import Reader

Picks = Mapping[str, Sequence[Pick]]

_GET_ROCM_TORCH = "For a ROCm build, add --torch-index URL; for a module's torch, --site-torch"


def tell_of_newer(name: str, kept: Sequence[Pick], chooser: Chooser) -> None:
    with suppress(MissingError):
        best = chooser.choose([gpu for pick in kept for gpu in pick.gpus])
        if others := {pick.version for pick in best} - {pick.version for pick in kept}:
            events.note(f"{name} stays as it is; --upgrade moves it to {listed(sorted(others))}")


def tell_of_others(
    project: Pyproject, reader: Reader, asked: Collection[str], gpus: Sequence[Target]
) -> None:
    """One venv would hold wheels for different GPUs."""
    for name in names_in_use(project, reader):
        builds = () if name in asked else pinned_builds(project, reader, name)
        held = {Target.from_id(target) for build in builds for target in build.variant.targets}
        if held and (lacking := [g for g in gpus if not any(serves(code, g) for code in held)]):
            events.warn(
                f"the project's {name} has no code for {names_of(lacking)}; move it too: "
                f"hipbuild use {name} --arch {','.join(map(str, gpus))}"
            )


def before_locking(
    project: Pyproject, picks: Picks, python: Interpreter, index_urls: Mapping[str, str]
) -> None:
    runtime = torch_runtime(python.torch)
    for name, each in picks.items():
        if runtime and (lacking := runtime.lacks(each[0].manifest.needs.of("rocm"))):
            events.warn(f"{name} needs {listed(lacking)}, which {runtime} lacks")
        if len(each) > 1:
            targets = ",".join(str(pick.gpus[0]) for pick in each)
            events.note(
                f"{name} has a group for each target. One wheel for all would be simpler: "
                f"hipbuild wheel {each[0].manifest.recipe or name} --arch {targets} --fat"
            )
    for index, url in index_urls.items():
        if urlsplit(url).username is not None:
            events.warn(
                f"the project does not get the credentials for {project.index_url(index)}. "
                f"Put them in ~/.netrc, or in {' and '.join(credential_variables(index))}"
            )


def foresee_torch(project: Pyproject, picks: Picks, locked: Sequence[Locked]) -> None:
    """As far as that can be told without locking."""
    manifests = (pick.manifest for each in picks.values() for pick in each)
    is_needed = project.requirements("torch") or any(any(torch_requirements(m)) for m in manifests)
    is_settled = project.sources("torch") or "torch" in project.excluded
    has_rocms = any(each.name == "torch" for each in locked) and not foreign_torch(locked)
    if (is_needed or foreign_torch(locked)) and not (is_settled or has_rocms):
        events.warn(f"uv would take PyPI's torch, which is a CUDA build. {_GET_ROCM_TORCH}")


def after_locking(project: Pyproject, picks: Picks, uv: ProjectUv) -> list[str]:
    """Return the CUDA builds in the lock."""
    locked = uv.locked()
    _check_picks(picks, locked)
    if project.requirements(CARRIER):
        _check_site_torch(locked, uv)
    sources = project.sources("torch")
    index = project.index_url(sources[0].get("index")) if sources else None
    cuda = cuda_builds(locked, index)
    if (torch := foreign_torch(locked)) and not sources:
        kind = "a CUDA build" if torch in cuda else "not a ROCm build"
        events.warn(f"uv takes {torch} from {torch.source}, which is {kind}. {_GET_ROCM_TORCH}")
    if cuda:
        events.warn(
            f"CUDA builds are in the lock: {', '.join(map(str, cuda))}. "
            "To see what asks for one: uv tree --invert --package NAME"
        )
    for each in locked:
        if each.name in picks and each.version not in project.pins(each.name):
            events.warn(
                f"with none of the groups for targets on, uv takes {each} from {each.source}"
            )
    return list(map(str, cuda))


def _check_picks(picks: Picks, locked: Sequence[Locked]) -> None:
    present = {(each.name, each.version) for each in locked}
    for name, each in picks.items():
        if any((name, pick.version) not in present for pick in each):
            raise InputError(
                "bad-project",
                f"uv did not lock the chosen {name}, so the project is left as it was",
                hint=f"take {name} out of exclude-dependencies and override-dependencies",
            )


def _check_site_torch(locked: Sequence[Locked], uv: ProjectUv) -> None:
    if any(each.name == "torch" for each in locked):
        raise MissingError(
            "lock-failed",
            "uv locked a torch in spite of exclude-dependencies; the project is left as it was",
            hint="use uv 0.9.8 or later",
        )
    if any(uv.venv.glob("lib/*/site-packages/torch")):
        events.warn(f"{uv.venv} holds a torch that hides the site's. `uv sync` removes it")
