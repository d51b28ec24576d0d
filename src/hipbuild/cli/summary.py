"""The summary that `wheel`, `binary`, `build` and `fetch` print when they end."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from hipbuild.base.files import url_of
from hipbuild.base.settings.load import project_path
from hipbuild.base.wording import format_duration, format_list, format_size
from hipbuild.builder.report import Artifact, BuildRow, PlannedBuild, Report
from hipbuild.checks.result import GEMM, GPU_CODE, PROBE, Check, gpu_status
from hipbuild.cli.text import Verbatim, check_rows, display_path, fits_terminal, labelled, table

# The checks that the one-line summary reports as passed, and what it calls them.
_MAIN_CHECKS = {"device code": ("targets", "kernels"), "loading": ("load", "import")}
# What it calls the checks whose names would be unclear there.
_TOPICS = {"rocm": "system ROCm", "load": "loading"}


def summarize_builds(report: Report, wheelhouse: str | None, *, verbose: bool) -> list[str]:
    """Return the final summary of `hipbuild wheel` or `hipbuild binary`.

    It is a few lines for a single build, and a table for several builds.
    """
    if len(report.rows) == 1:
        return _describe_artifacts(report, wheelhouse, verbose=verbose)
    next_steps: list[tuple[str, str]] = []
    for artifact in report.artifacts:
        for label, command in _next_step_rows(artifact, wheelhouse, verbose=False):
            comment = f"  # {', '.join(artifact.targets)}" if command.startswith("pip ") else ""
            next_steps.append((label, Verbatim(command + comment)))
    next_steps.sort(key=lambda row: row[0])
    return summarize_as_table(report, wheelhouse, verbose=verbose, next_steps=next_steps)


def summarize_as_table(
    report: Report,
    wheelhouse: str | None,
    *,
    verbose: bool,
    next_steps: Sequence[tuple[str, str]] = (),
) -> list[str]:
    """Return the lines of a table with one row per build, and a footer.

    The footer has the check results, and `next_steps`, which are (label, command) pairs.
    """
    if not report.rows:
        return []
    details = _describe_artifacts(report, wheelhouse, verbose=True) if verbose else []
    is_complete = len(report.artifacts) == len(report.rows)
    verification = _verification_rows(report.artifacts, name_builds=not is_complete)
    footer = [*_held_rows(report.artifacts), *verification, *next_steps]
    footer += (
        ("download", f"{format_size(planned.download_size)} of toolchain, for {_title(planned)}")
        for planned in report.planned
        if planned.download_size
    )
    columns = _columns(report)
    if "file" in columns and not fits_terminal(_as_rows(columns)):
        del columns["file"]
        directory = os.path.commonpath([artifact.path.parent for artifact in report.artifacts])
        footer.insert(0, ("files", Verbatim(f"{display_path(directory)}/")))
    blocks = [details, table(_as_rows(columns)), table(list(dict.fromkeys(footer)))]
    return [line for block in blocks if block for line in ("", *block)][1:]


def summarize_plans(plans: Sequence[PlannedBuild], *, only_fetch: bool) -> list[str]:
    """Describe what a dry run would build or fetch."""
    lines = []
    for planned in plans:
        state = "already built" if planned.published else "would build"
        size = planned.download_size
        rows = [
            ("file", display_path(planned.published) if planned.published else None),
            ("source", planned.source),
            ("patches", ", ".join(planned.patches)),
            ("toolchain", planned.toolchain),
            ("download", f"{format_size(size)} of toolchain" if size else None),
            ("python", planned.python),
        ]
        lines += [f"{_title(planned)}: {'would fetch' if only_fetch else state}", *labelled(rows)]
    return lines


def describe_verification(checks: Sequence[Check], targets: Sequence[str]) -> str:
    """Summarize an artifact's check results in one line.

    For example: "passed: device code, loading; not run: real GPU, torch". Of the checks that
    passed, only those in `_MAIN_CHECKS` are listed, but every check that failed or did not run is
    listed. If no GPU was used, "real GPU" stands for all the checks that need a GPU.
    """
    passed = [
        topic
        for topic, names in _MAIN_CHECKS.items()
        if {check.status for check in checks if check.name in names} == {"passed"}
    ]
    passed = passed or [check.name for check in checks if check.status == "passed"]
    failed = [check.name for check in checks if check.status == "failed"]
    not_run = [check.name for check in checks if check.status == "not-run"]

    on_gpu = {
        target: gpu_status([check for check in checks if check.target in (None, target)])
        for target in targets
    }
    untested = [target for target in targets if on_gpu[target] == "not-run"]
    if tested := [target for target in targets if on_gpu[target] == "passed"]:
        passed.append(_real_gpu(tested, targets))
    if untested:
        not_run = [name for name in not_run if name not in (PROBE, GEMM, GPU_CODE)]
        not_run.insert(0, _real_gpu(untested, targets))

    not_run = [_TOPICS.get(name, name) for name in not_run]
    passed = [_TOPICS.get(name, name) for name in passed]
    groups = {"failed": failed, "passed": passed, "not run": not_run}
    return "; ".join(
        f"{label}: {', '.join(dict.fromkeys(names))}" for label, names in groups.items() if names
    )


def _real_gpu(some_targets: Sequence[str], targets: Sequence[str]) -> str:
    is_all = len(some_targets) == len(targets)
    return "real GPU" if is_all else f"real GPU ({', '.join(some_targets)})"


def _title(build: Artifact | PlannedBuild) -> str:
    return f"{build.recipe} for {', '.join(build.targets)}"


def _describe_artifacts(report: Report, wheelhouse: str | None, *, verbose: bool) -> list[str]:
    lines = []
    for artifact in report.artifacts:
        seconds = {} if artifact.cached else report.seconds[artifact.path]
        state = "already built" if artifact.cached else "built"
        if "total" in seconds:
            state += f" in {format_duration(seconds['total'])}"
        rows: list[tuple[str, str]] = [
            ("file", Verbatim(f"{display_path(artifact.path)} ({format_size(artifact.size)})")),
            *_held_rows([artifact]),
        ]
        if verbose:
            rows += [("sha256", artifact.sha256), *check_rows(artifact.checks)]
            rows += (
                ("time", f"{stage}: {format_duration(s)}") for stage, s in seconds.items() if s >= 1
            )
        else:
            rows.append(("checks", describe_verification(artifact.checks, artifact.targets)))
        rows += _next_step_rows(artifact, wheelhouse, verbose=verbose)
        lines += [f"{_title(artifact)}: {state}", *table(rows, "  ")]
    return lines


def _held_rows(artifacts: Sequence[Artifact]) -> list[tuple[str, str]]:
    return [("held", f"because {artifact.held}") for artifact in artifacts if artifact.held]


def _verification_rows(
    artifacts: Sequence[Artifact], *, name_builds: bool
) -> list[tuple[str, str]]:
    """Return a ("checks", summary) row for each distinct check summary among `artifacts`.

    Each row names the builds that it covers if there are several rows, or if `name_builds` is set.
    """
    titles_by_result: dict[str, list[str]] = {}
    for artifact in artifacts:
        result = describe_verification(artifact.checks, artifact.targets)
        titles_by_result.setdefault(result, []).append(_title(artifact))
    if len(titles_by_result) == 1 and not name_builds:
        return [("checks", result) for result in titles_by_result]
    return [
        ("checks", f"{format_list(dict.fromkeys(titles), '; ')}: {result}")
        for result, titles in titles_by_result.items()
    ]


def _next_step_rows(
    artifact: Artifact, wheelhouse: str | None, *, verbose: bool
) -> list[tuple[str, str]]:
    """Return (label, command) rows that tell the user how to install and run an artifact.

    A held artifact is not meant to be installed yet, so it has these rows only with `verbose`.
    """
    if artifact.held and not verbose:
        return []
    if artifact.path.suffix != ".whl":
        commands = [["hipbuild", "install", display_path(artifact.path), "--prefix", "DIR"]]
    elif not artifact.indexes:
        commands = []
    elif verbose:
        commands = [_use_command(artifact, wheelhouse), _pip_command(artifact)]
    else:
        commands = [
            _use_command(artifact, wheelhouse) if _is_in_project() else _pip_command(artifact)
        ]
    rows: list[tuple[str, str]] = [("install", Verbatim(shlex.join(c))) for c in commands]
    if _needs_managed_rocm(artifact):
        rows.append(("run", Verbatim("hipbuild run -- python ...")))
    return rows


def _is_in_project() -> bool:
    """Return whether there is a project here for `hipbuild use` to add a wheel to."""
    project = project_path(None)
    return any((project / name).exists() for name in ("pyproject.toml", "requirements.txt"))


def _use_command(wheel: Artifact, wheelhouse: str | None) -> list[str]:
    # A held build is not offered to installers by default, so it needs an exact pin.
    requirement = f"{wheel.name}=={wheel.version}" if wheel.held else wheel.name
    command = ["hipbuild", "use", requirement, "--arch", ",".join(wheel.targets)]
    return [*command, "--wheelhouse", wheelhouse] if wheelhouse else command


def _pip_command(wheel: Artifact) -> list[str]:
    index_url = url_of(wheel.indexes[0])
    return ["pip", "install", "--extra-index-url", index_url, f"{wheel.name}=={wheel.version}"]


def _needs_managed_rocm(artifact: Artifact) -> bool:
    """Return whether a wheel needs a ROCm runtime that neither torch nor this machine provides."""
    is_missing = any(
        check.name == "rocm" and check.status == "not-run" for check in artifact.checks
    )
    return is_missing and artifact.path.suffix == ".whl"


def _columns(report: Report) -> dict[str, list[str]]:
    """Return the cells of the build summary table by column heading, omitting empty columns."""
    sizes: dict[Path | None, str] = {a.path: format_size(a.size) for a in report.artifacts}
    rows = report.rows
    columns = {
        "recipe": [row.recipe for row in rows],
        "targets": [", ".join(row.targets) for row in rows],
        "with": _variants(rows),
        "result": [_result(row, report) for row in rows],
        "time": [_build_time(row, report) for row in rows],
        "size": [sizes.get(row.path, "") for row in rows],
        "file": [row.path.name if row.path else "" for row in rows],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def _result(row: BuildRow, report: Report) -> str:
    """Return a row's state. A build that only needs a GPU for its checks has not failed."""
    codes = {
        error.code
        for error in report.errors
        if error.recipe == row.recipe and set(row.targets) <= set(error.targets)
    }
    state = "needs a GPU" if row.state == "failed" and codes == {"gpu-required"} else row.state
    return f"{state}, held" if row.held else state


def _as_rows(columns: dict[str, list[str]]) -> list[Sequence[str]]:
    return [list(columns), *zip(*columns.values(), strict=True)]


def _build_time(row: BuildRow, report: Report) -> str:
    seconds = report.seconds[row.path] if row.path and row.state == "built" else {}
    return format_duration(seconds["total"]) if "total" in seconds else ""


def _variants(rows: Sequence[BuildRow]) -> list[str]:
    """Return the settings that set each build apart from the rest, such as "ref=main level=3"."""
    choices = [_choices(row) for row in rows]
    return [
        " ".join(choice for choice in own if not all(choice in other for other in choices))
        for own in choices
    ]


def _choices(row: BuildRow) -> list[str]:
    # With --torch, the Python is a virtual environment in the cache, which is of no interest.
    python = None if row.torch else row.python
    axes = {
        "ref": row.ref,
        "rocm": row.rocm,
        "python": python,
        "torch": row.torch,
        "image": row.image,
    }
    values = {name: display_path(value) for name, value in axes.items() if value} | row.options
    return [f"{name}={value}" for name, value in values.items()]
