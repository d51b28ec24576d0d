"""Does the project pin, or its Python have, a build that the wheelhouse has recalled?"""

from collections.abc import Iterator
from contextlib import suppress

from hipbuild.base.errors import HipbuildError, InputError
from hipbuild.base.wording import counted
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.finding import Finding, line_of
from hipbuild.tools.use.pins import Pin
from hipbuild.tools.use.recalls import check_pins, is_own, pins_of, project_files

_NAME = "recall"


def recall_findings(environment: Environment) -> Iterator[Finding]:
    """Ask the wheelhouse about each of its builds that is pinned or installed."""
    own = (package for package in environment.packages if package.is_built_by_hipbuild)
    installed = [Pin(each.name, each.distribution.version, is_copy=True) for each in own]
    files, pins = [], installed
    with suppress(InputError):  # It is a venv alone.
        files = project_files(environment.uv.directory)
        pins = [*pins_of(files), *installed]
    try:
        builds = check_pins(pins, files, environment.settings)
    except HipbuildError as error:
        if any(map(is_own, pins)):
            yield Finding(_NAME, "not-run", error.message)
        return
    recalled = [build for build in builds if build.is_recalled]
    for build in recalled:
        use = line_of("hipbuild", "use", "--upgrade", build.name)
        if environment.project:
            cure = environment.in_project(use, environment.sync)
        else:
            cure = environment.in_project(use) if files else line_of("hipbuild", "index", "list")
        yield Finding(_NAME, "failed", str(build), cure)
    if builds and not recalled:
        yield Finding(_NAME, "passed", f"of {counted(len(builds), 'build')}, none is recalled")
