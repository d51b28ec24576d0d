"""What a user should know of a project that `use` changes."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.wording import listed
from hipbuild.gfx.target import Target, names_of
from hipbuild.interpreter import Interpreter
from hipbuild.network.indexes import credential_variables
from hipbuild.projects.choice.targets import builds_in_use
from hipbuild.projects.choice.wheels import Chooser, Pick, serves, torch_requirements
from hipbuild.projects.uv.pyproject import Pyproject
from hipbuild.projects.uv.rocm_place import has_rocm_torch
from hipbuild.projects.uv.runner import Locked, ProjectUv, cuda_builds
from hipbuild.projects.uv.site_torch import SITE_TORCH_WHEEL
from hipbuild.pytorch.packages import clashing_tritons
from hipbuild.runtime.find import torch_runtime
from hipbuild.wheelhouse.reader import Reader

_Picks = Mapping[str, Sequence[Pick]]

_GET_ROCM_TORCH = "For a ROCm build, add --torch-index URL; for a module's torch, --site-torch"


def tell_of_newer(name: str, kept: Sequence[Pick], chooser: Chooser) -> None:
    """Say which version --upgrade would move a wheel to, if to any."""
    with suppress(MissingError):
        best = chooser.choose([gpu for pick in kept for gpu in pick.gpus])
        if others := {pick.version for pick in best} - {pick.version for pick in kept}:
            events.note(f"{name} stays as it is; --upgrade moves it to {listed(sorted(others))}")


def tell_of_others(
    project: Pyproject, reader: Reader, asked: Collection[str], gpus: Sequence[Target]
) -> None:
    """Warn of the project's other wheels that have no code for `gpus`."""
    for name, builds in builds_in_use(project, reader).items():
        held = {Target.from_id(target) for build in builds for target in build.variant.targets}
        lacking = [gpu for gpu in gpus if not any(serves(code, gpu) for code in held)]
        if held and lacking and name not in asked:
            events.warn(
                f"the project's {name} has no code for {names_of(lacking)}; move it too: "
                f"hipbuild use {name} --arch {','.join(map(str, gpus))}"
            )


def before_locking(
    project: Pyproject, picks: _Picks, python: Interpreter, index_urls: Mapping[str, str]
) -> None:
    """Tell of missing libraries, of groups that one wheel could replace, and of credentials."""
    runtime = torch_runtime(python.torch)
    for name, each in picks.items():
        lacking = runtime.lacks(each[0].manifest.needs.of("rocm")) if runtime else None
        if lacking:
            events.warn(f"{name} needs {listed(lacking)}, which {runtime} lacks")
        if len(each) > 1:
            targets = ",".join(str(pick.gpus[0]) for pick in each)
            events.note(
                f"{name} has a group for each target, and a plain `uv run` installs that of "
                f"{each[0].gpus[0]}. One wheel for all is safer; add --build, or run: "
                f"hipbuild wheel {each[0].manifest.recipe or name} --arch {targets} --fat"
            )
    for index, url in index_urls.items():
        if urlsplit(url).username is not None:
            address = project.index_named(index).get("url")
            events.warn(
                f"the project does not get the credentials for {address}. "
                f"Put them in ~/.netrc, or in {' and '.join(credential_variables(index))}"
            )


def foresee_torch(project: Pyproject, picks: _Picks, locked: Collection[Locked]) -> None:
    """Warn if uv would take PyPI's torch, as far as that can be told without locking."""
    is_needed = project.requirements("torch") or _needing_torch(picks)
    is_settled = project.torch_sources or "torch" in project.excluded
    is_unlocked = not any(each.name == "torch" for each in locked)
    if not is_settled and (_foreign_torch(locked) or (is_needed and is_unlocked)):
        events.warn(f"uv would take PyPI's torch, which is a CUDA build. {_GET_ROCM_TORCH}")


def after_locking(
    project: Pyproject, picks: _Picks, locked: Collection[Locked], uv: ProjectUv
) -> list[str]:
    """Refuse a ROCm part that lacks what was chosen, warn of the rest, and name its CUDA builds."""
    _check_picks(picks, locked)
    if project.requirements(SITE_TORCH_WHEEL):
        _check_site_torch(locked, uv)
    sources = project.torch_sources
    cuda = cuda_builds(locked, project.address_of(sources[0]) if sources else None)
    torch = _foreign_torch(locked)
    if torch and not has_rocm_torch(project):
        kind = "a CUDA build" if torch in cuda else "not a ROCm build"
        taking = f"uv takes {torch} from {torch.source}, which is {kind}"
        if project.place.is_optional:
            hint = "name the index of its torch with --torch-index URL"
            raise InputError("no-rocm-torch", f"for {project.place}, {taking}", hint=hint)
        needy = _needing_torch(picks)
        if needy and torch in cuda:
            message = f"{taking}, so {listed(needy)} could not use the GPU"
            raise InputError("no-rocm-torch", message, hint=_GET_ROCM_TORCH)
        events.warn(f"{taking}. {_GET_ROCM_TORCH}")
    if tritons := clashing_tritons({each.name: each.version for each in locked}):
        raise InputError(
            "two-tritons",
            f"uv would install {listed(tritons, ' and ')}, which overwrite each other's files",
            hint="keep the one that torch asks for; `uv tree --invert` shows what asks for each",
        )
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


def _needing_torch(picks: _Picks) -> list[str]:
    return [
        name
        for name, each in picks.items()
        if any(any(torch_requirements(pick.manifest)) for pick in each)
    ]


def _foreign_torch(locked: Collection[Locked]) -> Locked | None:
    return next((each for each in locked if each.name == "torch" and not each.is_rocm), None)


def _check_picks(picks: _Picks, locked: Collection[Locked]) -> None:
    present = {(each.name, each.version) for each in locked}
    for name, each in picks.items():
        if any((name, pick.version) not in present for pick in each):
            raise InputError(
                "bad-project",
                f"uv did not lock the chosen {name}, so the project is left as it was",
                hint=f"take {name} out of exclude-dependencies and override-dependencies",
            )


def _check_site_torch(locked: Collection[Locked], uv: ProjectUv) -> None:
    if any(each.name == "torch" for each in locked):
        raise MissingError(
            "lock-failed",
            "uv locked a torch in spite of exclude-dependencies; the project is left as it was",
            hint="use uv 0.9.8 or later",
        )
    if any(uv.venv.glob("lib/*/site-packages/torch")):
        events.warn(f"{uv.venv} holds a torch that hides the site's. `uv sync` removes it")
