"""The public Python API. Each function runs the same code as the corresponding command."""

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
from hipbuild.tools.verify import Verified, merge_results, verify_paths
from hipbuild.wheelhouse.reader import Listed, overview
from hipbuild.wheelhouse.store import LocalWheelhouse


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
    """Build, verify and publish a recipe, like `hipbuild wheel` or `hipbuild binary`.

    Each argument corresponds to the flag of the same name, and None means the configured default.
    If builds fail, the remaining targets are still built, and then the `HipbuildError` with the
    highest exit code is raised. A dry run raises any planning errors, and returns an empty list.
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
    _raise_most_severe(report.errors)
    return report.artifacts


def inspect(
    path: str | Path,
    *,
    arch: str | Sequence[str] = (),
    kernels: bool = False,
    python: str | Path | None = None,
    offline: bool | None = None,
) -> Inspection:
    """Read a wheel, archive, ELF file, code object or directory, like `hipbuild inspect`.

    Raises `InputError` if `path` cannot be read. An unreadable file inside it has `fault` set.
    The string `pypi:NAME` means the wheel that `python` would install from the package index.
    Raises `MissingError` if there is no such wheel, or the index is unreachable.
    """
    gpus = parse_targets(arch)
    settings = load_settings(python=python, offline=offline)
    if isinstance(path, str) and path.startswith("pypi:"):
        return inspect_published(path, gpus, settings, with_kernels=kernels)
    runtime = user_runtime(settings) if gpus or python else None
    return inspect_path(Path(path), gpus, runtime, with_kernels=kernels)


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
    """Run the checks, like `hipbuild verify`. A failed check is returned, not raised.

    For a directory, every artifact in it is checked. Afterwards, an error is raised if an artifact
    could not be checked, or if `require_gpu` is set and the GPU checks did not run.
    """
    settings = load_settings(
        python=python, rocm=rocm, wheelhouse=wheelhouse, offline=offline, runner=runner
    )
    verdicts = list(verify_paths([path], arch or (), settings, require_gpu=require_gpu))
    _raise_most_severe(
        verdict.error
        for verdict in verdicts
        if verdict.error and (not verdict.verified or verdict.error.code == "gpu-required")
    )
    parts = [verdict.verified for verdict in verdicts if verdict.verified]
    return parts[0] if len(parts) == 1 else merge_results(Path(path), parts)


@dataclass(frozen=True)
class Wheelhouse:
    """A read-only view of a wheelhouse, as returned by `open_wheelhouse`."""

    root: Path

    def artifacts(self, *names: str, arch: str | Sequence[str] = ()) -> list[Listed]:
        """Return one entry for each file in each index, like `hipbuild index list`."""
        reader = LocalWheelhouse.open(self.root)
        return list(overview(reader, names, parse_targets(arch)))


def open_wheelhouse(folder: str | Path | None = None) -> Wheelhouse:
    """Open `folder`, or the configured wheelhouse. Raises `InputError` if it does not exist."""
    house = LocalWheelhouse.open(load_settings(wheelhouse=folder).wheelhouse)
    house.check_exists()
    return Wheelhouse(house.root)


def _raise_most_severe(errors: Iterable[HipbuildError]) -> None:
    if worst := max(errors, key=lambda error: error.exit_code, default=None):
        raise worst
