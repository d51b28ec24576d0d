"""Turn the output of the build steps into the file that will be published."""

from collections.abc import Callable
from pathlib import Path

from hipbuild.builder.package.archive import package_archive
from hipbuild.builder.package.leaks import refuse_leaks
from hipbuild.builder.package.wheel import package_wheel
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.wheelhouse.manifest import Packaged


def package_output(environment: BuildEnvironment, version_in: Callable[[Path], str]) -> Packaged:
    """Package a finished build as a wheel or an archive, and check that it contains no secrets.

    `version_in` is a function that reads an archive's version from the project's directory.
    """
    output = environment.output
    if output.wheel:
        packaged = package_wheel(output.wheel, environment, output.requirements)
    else:
        packaged = package_archive(environment, version_in(environment.project))
    refuse_leaks(packaged.path, environment.plan.secrets)
    return packaged
