"""Check whether the wheelhouse has yanked, withdrawn or deleted a build that a project uses."""

from collections.abc import Iterator
from contextlib import suppress

from hipbuild.base.errors import HipbuildError, InputError
from hipbuild.base.wording import pluralize
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.finding import Finding, shell_command
from hipbuild.tools.use.pins import Pin
from hipbuild.tools.use.recalls import check_pins, is_built_by_hipbuild, pins_of, project_files

_NAME = "recall"


def recall_findings(environment: Environment) -> Iterator[Finding]:
    """Check that each wheelhouse build that is pinned or installed has not been recalled."""
    built = (package for package in environment.packages if package.is_built_by_hipbuild)
    installed = [Pin(package.name, package.distribution.version, is_copy=True) for package in built]
    files, pins = [], installed
    with suppress(InputError):  # A venv without a project has no pins.
        files = project_files(environment.uv.directory)
        pins = [*pins_of(files), *installed]
    try:
        builds = check_pins(pins, files, environment.settings)
    except HipbuildError as error:
        if any(map(is_built_by_hipbuild, pins)):
            yield Finding(_NAME, "not-run", error.message)
        return
    recalled = [build for build in builds if build.is_recalled]
    for build in recalled:
        use = shell_command("hipbuild", "use", "--upgrade", build.name)
        if environment.project:
            fix = environment.in_project(use, environment.sync)
        else:
            fix = (
                environment.in_project(use) if files else shell_command("hipbuild", "index", "list")
            )
        yield Finding(_NAME, "failed", str(build), fix)
    if builds and not recalled:
        yield Finding(
            _NAME,
            "passed",
            f"checked {pluralize(len(builds), 'pinned build')}; none is yanked or withdrawn",
        )
