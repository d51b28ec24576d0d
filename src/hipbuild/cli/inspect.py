"""`hipbuild inspect`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.wording import format_list, pluralize
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import labelled, table

if TYPE_CHECKING:
    from hipbuild.gpu.binaries.binary import UnreadFile
    from hipbuild.gpu.binaries.inspection import InspectedFile, Inspection
    from hipbuild.gpu.targets.target import Target

_KERNEL_COLUMNS = {
    "target": "target",
    "VGPRs": "vgprs",
    "AGPRs": "agprs",
    "SGPRs": "sgprs",
    "VGPR spills": "vgpr_spills",
    "SGPR spills": "sgpr_spills",
    "LDS bytes": "lds_bytes",
    "scratch bytes": "scratch_bytes",
    "wavefront": "wavefront_size",
    "kernel": "name",
}


@click.command(epilog="Example: hipbuild inspect .venv --arch 'RX 6700 XT'")
@click.argument("paths", metavar="PATH...", type=completion.PATH, nargs=-1, required=True)
@option.arch
@click.option(
    "--kernels", is_flag=True, help="Also show each kernel's register, spill and LDS usage."
)
@option.path(
    "--python",
    "PYTHON",
    "The Python whose torch would load the file. It also selects the wheel for pypi:NAME.",
)
@option.offline
@reports
def inspect(
    outcome: Outcome,
    paths: Sequence[str],
    arch: Sequence[str] | None,
    kernels: bool,
    python: str | None,
    offline: bool | None,
) -> None:
    """Show which GPUs a wheel or binary has code for.

    PATH is a wheel, archive, ELF file, code object or directory. Use pypi:NAME[==VERSION] for a
    wheel on your package index.

    With --arch, also report whether it is compatible with that GPU. This does not require ROCm, and
    does not run any of the code.
    """
    from hipbuild.gpu.binaries.inspection import errors_of
    from hipbuild.gpu.targets.parse import parse_targets

    gpus = parse_targets(arch or ())
    files: list[InspectedFile] = []
    fits: list[dict[str, str]] = []
    unread: list[UnreadFile] = []
    outcome.document |= {"files": files, "fits": fits, "unread": unread}
    for path in paths:
        try:
            with events.task(f"reading {path}"):
                inspection, recipe = _read(path, gpus, python, offline, with_kernels=kernels)
        except (InputError, MissingError) as error:
            outcome.errors.append(error)
            continue
        files += inspection.files
        unread += inspection.unread
        fits += (
            {"path": path, "gpu": fit.gpu, "runs": fit.runs, "reason": fit.reason}
            for fit in inspection.fits
        )
        outcome.errors += errors_of(inspection, recipe)
        outcome.lines += _describe(inspection)


def _read(
    path: str,
    gpus: "Sequence[Target]",
    python: str | None,
    offline: bool | None,
    *,
    with_kernels: bool,
) -> tuple["Inspection", str]:
    """Inspect a local path or `pypi:NAME`, and return (inspection, recipe).

    `recipe` is the argument to show in a `hipbuild wheel ...` hint for rebuilding the file.
    """
    settings = option.load_settings(python=python, offline=offline)
    if not path.startswith("pypi:"):
        from hipbuild.gpu.binaries.inspection import inspect_path

        runtime = None
        if gpus or python:  # Finding the runtime starts a Python, and only a GPU's check needs it.
            from hipbuild.checks.loading.user_runtime import user_runtime

            runtime = user_runtime(settings)
        return inspect_path(Path(path), gpus, runtime, with_kernels=with_kernels), "RECIPE"
    from hipbuild.tools.published import inspect_published

    inspection = inspect_published(path, gpus, settings, with_kernels=with_kernels)
    return inspection, shlex.quote(path)


def _describe(inspection: "Inspection") -> list[str]:
    lines = []
    without_device_code = []
    for file in inspection.files:
        if _has_own_section(file):
            is_nested = file.container and Path(file.container) != Path(inspection.path)
            title = f"{file.container}: {file.path}" if is_nested else file.path
            lines += [title, *labelled(_rows(file)), *_kernel_lines(file)]
        else:
            without_device_code.append(file.path)
    if without_device_code:
        has_others = len(without_device_code) < len(inspection.files)
        label = "other files (no AMD GPU code):" if has_others else "no AMD device code in"
        lines.append(f"{label} {format_list(without_device_code)}")
    for kind in dict.fromkeys(file.kind for file in inspection.unread):
        names = format_list(file.path for file in inspection.unread if file.kind == kind)
        lines.append(f"not read ({kind}): {names}")
    if not lines:
        lines.append(f"no binaries in {inspection.path}")
    lines += (f"{inspection.path} on {f.gpu}: {f.runs} ({f.reason})" for f in inspection.fits)
    return lines


def _has_own_section(file: "InspectedFile") -> bool:
    """Return whether to describe a file in full, instead of listing it as having no GPU code."""
    return bool(file.targets or file.external or file.unlinked or file.fault or not file.container)


def _rows(file: "InspectedFile") -> list[tuple[str, str]]:
    if file.fault:
        return [("unreadable", file.fault)]
    names = (f"SPIR-V ({name})" if "spirv" in name else name for name in file.targets)
    counts = sorted({count for name, count in file.kernel_counts.items() if "spirv" not in name})
    kernels = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
    bundles = pluralize(file.bundles, "bundle")
    if file.compressed_bundles:
        bundles += f", {file.compressed_bundles} compressed"
    versions = "".join(f"; code object version {number}" for number in file.code_object_versions)
    minimums = (("glibc", file.glibc), ("GLIBCXX", file.glibcxx))
    no_targets = "unknown: the device code is not linked yet" if file.unlinked else "none"
    code_objects = pluralize(file.embedded_objects, "code object")
    embedded = f"{code_objects} for {format_list(file.embedded_targets)}"
    return [
        (
            "targets",
            "external, in kpack files" if file.external else ", ".join(names) or no_targets,
        ),
        ("kernels", f"{kernels} per target" if counts and len(file.targets) > 1 else kernels),
        ("code", bundles + versions if file.bundles else ""),
        ("embedded", embedded if file.embedded_objects else ""),
        ("requires", ", ".join([*file.rocm_libraries, *(f"{n} {v}" for n, v in minimums if v)])),
        *((f"on {fit.gpu}", f"{fit.runs} ({fit.reason})") for fit in file.fits if file.container),
    ]


def _kernel_lines(file: "InspectedFile") -> list[str]:
    rows = [[str(getattr(k, field)) for field in _KERNEL_COLUMNS.values()] for k in file.kernels]
    return table([list(_KERNEL_COLUMNS), *rows], "  ") if rows else []
