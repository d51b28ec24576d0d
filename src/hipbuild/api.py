"""The functions of the public API. Each calls what the command of its name calls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base.errors import HipbuildError
from hipbuild.base.settings.load import load_settings
from hipbuild.builder.matrix.request import run_request
from hipbuild.builder.report import Artifact, Report
from hipbuild.checks.loading.user_runtime import user_runtime
from hipbuild.gpu.binaries.inspection import Inspection, inspect_path
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.tools.published import inspect_published
from hipbuild.tools.verify import Verified, combined, verify_paths
from hipbuild.wheelhouse.reader import Listed, overview
from hipbuild.wheelhouse.store import WheelhouseFolder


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
    torch: str | None = None,
    wheelhouse: str | Path | None = None,
    jobs: int | None = None,
    offline: bool | None = None,
    update: bool = False,
    require_gpu: bool = False,
    runner: str | Sequence[str] | None = None,
    launcher: bool | None = None,
    image: str | Path | None = None,
    slurm: bool = False,
    dry_run: bool = False,
) -> list[Artifact]:
    """Build, verify and publish a recipe, as `hipbuild wheel` or `binary` does.

    Each argument means what the flag of its name means; None leaves it to the settings.
    Every target is tried, and then the `HipbuildError` with the highest exit code is raised.
    A dry run raises what planning would raise, and returns no artifact.
    """
    report = Report()
    run_request(
        report,
        [recipe],
        arch=arch,
        fat=fat,
        ref=ref,
        source=source,
        options=options,
        rocm=rocm,
        python=python,
        torch=torch,
        wheelhouse=wheelhouse,
        jobs=jobs,
        offline=offline,
        update=update,
        require_gpu=require_gpu,
        runner=runner,
        launcher=launcher,
        image=image,
        slurm=slurm,
        dry_run=dry_run,
    )
    _raise_the_worst(report.errors)
    return report.artifacts


def inspect(
    path: str | Path,
    *,
    arch: str | Sequence[str] = (),
    kernels: bool = False,
    python: str | Path | None = None,
    offline: bool | None = None,
) -> Inspection:
    """Read a wheel, archive, ELF file, code object or folder, as `hipbuild inspect` does.

    A member that cannot be read has a `fault`. If `path` itself cannot, `InputError` is raised.
    The text `pypi:NAME` stands for the wheel that `python` would get from the package index.
    `MissingError` is raised if there is none, or if it is out of reach.
    """
    gpus = parse_targets(arch)
    settings = load_settings(python=python, offline=offline)
    if isinstance(path, str) and path.startswith("pypi:"):
        return inspect_published(path, gpus, settings, with_kernels=kernels)
    return inspect_path(Path(path), gpus, user_runtime(settings), with_kernels=kernels)


def verify(
    path: str | Path,
    *,
    arch: str | Sequence[str] = (),
    python: str | Path | None = None,
    rocm: str | Path | None = None,
    wheelhouse: str | Path | None = None,
    offline: bool | None = None,
    runner: str | Sequence[str] | None = None,
    require_gpu: bool = False,
) -> Verified:
    """Run the checks, as `hipbuild verify` does. One that fails is a result, not an exception.

    Every artifact in a folder is judged. Then an error is raised if one could not be, or if
    `require_gpu` is set and the checks on a GPU did not run.
    """
    settings = load_settings(
        python=python, rocm=rocm, wheelhouse=wheelhouse, offline=offline, runner=runner
    )
    verdicts = list(verify_paths([path], arch or (), settings, require_gpu=require_gpu))
    _raise_the_worst(
        each.error
        for each in verdicts
        if each.error and (not each.verified or each.error.code == "gpu-required")
    )
    parts = [each.verified for each in verdicts if each.verified]
    return parts[0] if len(parts) == 1 else combined(Path(path), parts)


@dataclass(frozen=True)
class Wheelhouse:
    """A view of a wheelhouse. Get one from `open_wheelhouse`."""

    root: Path

    def artifacts(self, *names: str, arch: str | Sequence[str] = ()) -> list[Listed]:
        """Return each file in each of its indexes, as `hipbuild index list` shows them."""
        reader = WheelhouseFolder.open(self.root)
        return list(overview(reader, names, parse_targets(arch)))


def open_wheelhouse(folder: str | Path | None = None) -> Wheelhouse:
    """Open `folder`, or the wheelhouse of the settings. `InputError` is raised if there is none."""
    house = WheelhouseFolder.open(load_settings(wheelhouse=folder).wheelhouse)
    house.check_exists()
    return Wheelhouse(house.root)


def _raise_the_worst(errors: Iterable[HipbuildError]) -> None:
    if worst := max(errors, key=lambda error: error.exit_code, default=None):
        raise worst
