"""The CMake steps."""

import os
import shutil
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.wording import format_list
from hipbuild.builder.steps.environment import BuildEnvironment


def run_cmake(environment: BuildEnvironment) -> None:
    """Configure and compile the project."""
    recipe, cmake, build_dir = environment.plan.recipe, bundled("cmake"), environment.build_dir
    assert recipe.cmake
    variables = environment.variables(recipe.cmake)
    configure: list[str | Path] = [cmake, "-S", environment.project, "-B", build_dir]
    configure += ["-Wno-unused-cli", "-DCMAKE_BUILD_TYPE=Release"]
    configure += [f"-D{name}_EXECUTABLE={environment.python}" for name in ("Python", "Python3")]
    if recipe.kind == "binary":
        prefix = environment.nominal_prefix
        configure += [f"-DCMAKE_INSTALL_PREFIX={prefix}", "-DCMAKE_INSTALL_LIBDIR=lib"]
    configure += environment.defines(recipe.cmake)
    environment.run("configuring", configure, variables)
    environment.run("compiling", [cmake, "--build", build_dir], variables)


def install_with_cmake(environment: BuildEnvironment) -> None:
    """Run `cmake --install`, and move the installed files to `environment.prefix`."""
    assert environment.plan.recipe.cmake
    root = environment.workspace / "destination"
    variables = environment.variables(environment.plan.recipe.cmake) | {"DESTDIR": str(root)}
    environment.run("installing", [bundled("cmake"), "--install", environment.build_dir], variables)
    prefix = root / environment.nominal_prefix.relative_to("/")
    outside = [path for path in files.files_below(root) if not path.is_relative_to(prefix)]
    if outside:
        names = sorted(f"/{path.relative_to(root)}" for path in outside)
        events.warn(f"skipping files that were installed outside the prefix: {format_list(names)}")
    if prefix.is_dir():
        shutil.copytree(
            prefix, environment.prefix, symlinks=True, dirs_exist_ok=True, copy_function=os.rename
        )
