"""`hipbuild use`."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base.errors import CheckError
from hipbuild.cli import completion, option
from hipbuild.cli.help import SectionedCommand
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import confirm, display_path, table

if TYPE_CHECKING:
    from hipbuild.base.settings.model import Settings
    from hipbuild.tools.use.project import UseResult, Via


@click.command(
    cls=SectionedCommand,
    sections={
        "What to edit": ("--project", "--extra", "--group", "--via"),
        "Selecting wheels": ("--arch", "--python", "--wheelhouse", "--build", "--mixed-releases"),
        "Selecting torch": ("--torch-index", "--site-torch"),
        "Other actions": ("--upgrade", "--check", "--remove"),
    },
    epilog="Example: hipbuild use bitsandbytes --arch MI210",
)
@click.argument("names", metavar="[NAME]...", shell_complete=completion.published, nargs=-1)
@option.path(
    "--project",
    "PATH",
    "A project directory, a script, or a file such as requirements.txt. "
    "[default: the current project]",
)
@click.option("--extra", metavar="NAME", help="Edit this extra of the project.")
@click.option("--group", metavar="NAME", help="Edit this dependency group of the project.")
@option.arch
@click.option(
    "--via",
    type=click.Choice(["path", "index"]),
    help="Refer to the wheel by its path or through an index. [default: unchanged, or path]",
)
@click.option(
    "--upgrade",
    is_flag=True,
    help="Upgrade NAME, or all wheels, to the current build. "
    "With --torch-index, also upgrade torch.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Only check the pinned builds, and fail with exit code 5 if one is yanked, "
    "withdrawn or unavailable.",
)
@click.option("--mixed-releases", is_flag=True, help="Allow a different release for each target.")
@click.option("--remove", is_flag=True, help="Undo `hipbuild use` for NAME, or for all wheels.")
@click.option("--build", is_flag=True, help="Build missing wheels without asking.")
@click.option("--torch-index", metavar="URL", help="Install torch and Triton from this index.")
@click.option("--site-torch", is_flag=True, help="Use the torch from a loaded environment module.")
@option.path("--python", "PYTHON", "The Python to select wheels for. [default: the project's]")
@option.wheelhouse_or_url
@option.offline
@option.dry_run
@reports
def use(
    outcome: Outcome,
    *,
    names: tuple[str, ...],
    project: str | None,
    extra: str | None,
    group: str | None,
    arch: tuple[str, ...] | None,
    via: "Via | None",
    upgrade: bool,
    check: bool,
    mixed_releases: bool,
    remove: bool,
    build: bool,
    torch_index: str | None,
    site_torch: bool,
    python: str | None,
    wheelhouse: str | None,
    offline: bool | None,
    dry_run: bool,
) -> None:
    """Add built wheels to a project's dependencies.

    NAME is the name of a wheel or its recipe, optionally with extras and a version, as in
    'NAME==0.50.1'. In a uv project, uv.lock is updated too.
    """
    from hipbuild.base.paths import absolute
    from hipbuild.base.settings.load import project_path
    from hipbuild.tools.use import driver
    from hipbuild.tools.use.pins import find_project
    from hipbuild.tools.use.uv.place import Place

    if torch_index is not None and site_torch:
        raise click.UsageError("--torch-index and --site-torch cannot be used together")
    if extra and group:
        raise click.UsageError("--extra and --group cannot be used together")
    if check and (upgrade or remove or build or via or site_torch or torch_index):
        raise click.UsageError("--check cannot be used with flags that modify the project")
    if torch_index == "":
        raise click.BadParameter("the URL is empty", param_hint="--torch-index")
    if torch_index and "://" not in torch_index:
        torch_index = absolute(torch_index, Path.cwd()).as_uri()
    given = project_path(project)
    path = find_project(given)
    directory = path.parent if path.is_file() else path
    settings = option.load_settings(
        directory if project else None,
        arch=arch,
        python=python,
        wheelhouse=wheelhouse,
        offline=offline,
    )
    if check:
        _check(outcome, given, names, settings)
        return
    request = driver.UseRequest(
        names=names,
        path=path,
        place=Place.of_source({"extra": extra, "group": group}),
        via=via,
        upgrade=upgrade,
        remove=remove,
        mixed_releases=mixed_releases,
        torch_index=torch_index,
        site_torch=site_torch,
        dry_run=dry_run,
        confirm_build=lambda question: not dry_run and (build or confirm(question)),
    )
    outcome.document["used"] = used = driver.use(request, settings)
    outcome.lines += _summary(used, dry_run=dry_run, verbose=outcome.verbose)
    if remove and used.diff and not dry_run:
        outcome.lines.append(_after_removal(names, path))


def _after_removal(names: Sequence[str], path: Path) -> str:
    undone = f"undid `hipbuild use` for {', '.join(names)}" if names else "undid `hipbuild use`"
    if path.is_dir():
        project = [] if Path.cwd().is_relative_to(path) else ["--project", os.path.relpath(path)]
        return f"{undone}; now run: {shlex.join(['uv', 'sync', *project])}"
    return f"{undone}; now reinstall the requirements of {display_path(path)}"


def _check(outcome: Outcome, path: Path, names: Sequence[str], settings: "Settings") -> None:
    from hipbuild.tools.use.pins import is_toml_lock
    from hipbuild.tools.use.recalls import check_pins, pins_of, project_files

    files = project_files(path)
    builds = check_pins(pins_of(files, names), files, settings)
    if path.is_file() and is_toml_lock(path):
        path = path.parent
    outcome.document["pinned"] = builds
    for build in builds:
        if build.is_recalled:
            command = [
                "hipbuild",
                "use",
                "--upgrade",
                build.name,
                "--project",
                os.path.relpath(path),
            ]
            if settings.wheelhouse != settings.project_dir / "wheels":
                command += ["--wheelhouse", str(settings.wheelhouse)]
            hint = f"upgrade to the current build: {shlex.join(command)}"
            outcome.errors.append(CheckError("recalled", str(build), hint=hint))
        else:
            outcome.lines.append(str(build))
    if not builds:
        outcome.lines.append("the project does not pin any build from a wheelhouse")


def _summary(used: "UseResult", *, dry_run: bool, verbose: bool) -> list[str]:
    if used.lines_to_add:
        return [
            f"# Add this to {display_path(used.project)}, then: {used.install[0]}",
            used.lines_to_add,
        ]
    rows = [(wheel.name, wheel.version, ", ".join(wheel.targets)) for wheel in used.packages]
    lines = [used.diff, ""] if used.diff else []
    lines += table(rows)
    lines += [
        f"{'would add' if dry_run else 'added'} {display_path(path)}" for path in used.new_files
    ]
    if not (used.diff or used.new_files):
        return [*lines, "nothing to change"]
    if dry_run:
        return [*lines, "dry run: the changes above were not applied"]
    if not used.install:
        return lines
    if used.export and verbose:
        lines.append(f"to export it for pip: {used.export}")
    if used.groups:
        choices = zip(used.groups, used.install, strict=True)
        lines.append("updated the lock file")
        return [*lines, *(f"for {group}, run: {command}" for group, command in choices)]
    first, *others = used.install
    prefix = "updated the lock file; " if used.export else ""
    return [*lines, f"{prefix}now run: {first}", *(f"  {line}" for line in others)]
