"""Turn the output of the build steps into the file that will be published."""

from collections.abc import Callable
from pathlib import Path

from hipbuild.builder.package.archive import package_archive
from hipbuild.builder.package.leaks import refuse_leaks
from hipbuild.builder.package.wheel import package_wheel
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.wheelhouse.manifest import Packaged


def package_output(environment: BuildEnvironment, version_in: Callable[[Path], str]) -> Packaged:
    """Create the wheel or the archive. `version_in` reads a program's version from its source."""
    output = environment.output
    if output.wheel:
        packaged = package_wheel(output.wheel, environment, output.requirements)
    else:
        packaged = package_archive(environment, version_in(environment.project))
    refuse_leaks(packaged.path, environment.plan.secrets)
    return packaged
