"""Install the compiler launcher in a workspace, and make the build call it."""

import os
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.records import digest_of
from hipbuild.base.wording import pluralize
from hipbuild.builder.launcher.embed import PLACEHOLDER
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.store import STUB_COMPILER, STUB_COMPILER_SCRIPT
from hipbuild.rocm.interpreter import bare_python
from hipbuild.rocm.toolchain.host import Host
from hipbuild.rocm.toolchain.model import Toolchain

# An empty module replaces hipbuild/__init__.py, which needs site-packages.
_START = (
    "import sys; sys.modules['hipbuild'] = top = type(sys)('hipbuild'); "
    "top.__path__ = [sys.argv.pop(1)]; "
    "from hipbuild.builder.launcher.main import main; sys.exit(main())"
)
# Compilers run about 4% faster if malloc asks for transparent huge pages. glibc ignores this before
# version 2.35. The recipe's own settings come last, so they take priority.
_USE_HUGE_PAGES = (
    'export GLIBC_TUNABLES="glibc.malloc.hugetlb=1${GLIBC_TUNABLES:+:$GLIBC_TUNABLES}"'
)


@dataclass(frozen=True)
class Launcher:
    """The compiler launcher, as installed in one build's workspace."""

    setup: Setup
    wrappers: Path
    """The directory of compiler wrappers, for build tools that do not support a launcher."""

    @classmethod
    def install(
        cls,
        workspace: Path,
        host: Host,
        toolchain: Toolchain | None,
        *,
        plain_name: Path,
        outside: dict[str, Path],
        salt: object,
        **choices: object,
    ) -> "Launcher":
        """Write the launcher's setup file and the compiler wrappers into a workspace.

        `plain_name` is a path to the workspace that needs no shell quoting. `outside` maps a name
        such as "torch" to a header directory whose path differs between users; cache keys use the
        name instead of the path. `salt` is extra data for the cache keys. `choices` are passed to
        `Setup`.
        """
        directory = workspace / "launcher"
        directory.mkdir()
        wrappers = plain_name / directory.name
        places = [(str(path), ".") for path in (workspace, workspace.resolve(), plain_name)]
        for name, path in outside.items():
            places += [(str(alias), name) for alias in (path, path.resolve())]
        places.sort(key=lambda entry: -len(entry[0]))  # One may be inside another.
        real = {f"host/{path.name}": path for path in (host.cxx, host.cc) if path}
        names = ("clang", "clang++")
        clangs = {f"llvm/bin/{n}": toolchain.clang.with_name(n) for n in names} if toolchain else {}
        real |= clangs
        compilers = {
            str(alias): (str(path), digest_of([name, host.identity, salt]))
            for name, path in real.items()
            for alias in (path, wrappers / name)
        }
        setup = Setup(str(workspace), places, compilers, [*map(str, clangs.values())], **choices)  # type: ignore[arg-type]
        setup.write()
        setup.empty_header.touch()
        setup.placeholder.write_bytes(PLACEHOLDER)
        files.write_script(directory / STUB_COMPILER, STUB_COMPILER_SCRIPT)
        files.write_script(directory / "launch", _script(setup.file))
        files.write_script(directory / "bin/ninja", _ninja_script(workspace / "tools/ninja"))
        for name, path in real.items():
            files.write_script(directory / name, _script(setup.file, path))
        if toolchain:
            _mirror_llvm(directory / "llvm", toolchain.clang.parent.parent)
        return cls(setup, wrappers)

    @property
    def clang(self) -> Path:
        """The path of the script that runs clang++ through the launcher."""
        return self.wrappers / "llvm/bin/clang++"

    def variables(self, host: Host, *, wrap_host: bool) -> dict[str, str]:
        """Return the environment variables that make CMake and hipcc use the launcher.

        With `wrap_host`, CC and CXX are set to wrappers too.
        """
        languages = ("C", "CXX", "HIP")
        variables = {f"CMAKE_{n}_COMPILER_LAUNCHER": self.wrappers / "launch" for n in languages}
        variables["PATH"] = self.wrappers / "bin"
        if self.setup.clangs:
            # hipcc does not support a launcher, but its clang can be replaced with the wrapper.
            variables["HIP_CLANG_PATH"] = self.clang.parent
        for name, path in {"CC": host.cc, "CXX": host.cxx}.items():
            if path and wrap_host:
                variables[name] = self.wrappers / "host" / path.name
        return {name: str(path) for name, path in variables.items()}

    def journal(self) -> list[str]:
        """Return the lines of the launcher's log of how each compile was handled."""
        return (files.content_of(self.setup.journal) or b"").decode(errors="replace").splitlines()

    def summary(self) -> str | None:
        """Summarize how many compiler passes ran or were cached. Return None if there were none."""
        counts = Counter(line.partition(" ")[0] for line in self.journal())
        passes = pluralize(counts["compiled"], "pass", "passes")
        parts = [f"{passes} compiled, {counts['cached']} from the cache"]
        if counts["parsed"]:
            parts.append(f"{counts['parsed']} only parsed (IR unchanged)")
        if counts["header"]:
            parts.append(f"{counts['header']} used a precompiled header")
        if counts["whole"]:
            parts.append(f"{pluralize(counts['whole'], 'HIP command')} not split")
        if counts["uncached"]:
            parts.append(f"{counts['uncached']} cannot be cached (see the log)")
        return "; ".join(parts) if counts else None


def _script(*arguments: Path) -> str:
    package = Path(__file__).parents[2]
    command = [*bare_python(), "-c", _START, *map(str, (package, *arguments))]
    return f'#!/bin/sh\n{_USE_HUGE_PAGES}\nexec {shlex.join(command)} "$@"\n'


def _ninja_script(bundled_ninja: Path) -> str:
    program = shlex.join([*bare_python(), str(Path(__file__).parents[1] / "launcher/ninja.py")])
    # A project may require its own version of Ninja, which is then in the build's venv.
    # CMake asks for the version and runs tools many times, which is not worth starting Python.
    return f"""#!/bin/sh
ninja={shlex.quote(str(bundled_ninja))}
set -f
IFS=:
for directory in $PATH; do
  if [ -f "$directory/ninja" ] && [ -x "$directory/ninja" ] && ! [ "$directory/ninja" -ef "$0" ]
  then ninja=$directory/ninja; break; fi
done
case ":$*:" in :--version: | *:-t:*) exec "$ninja" "$@"; esac
exec {program} "$ninja" "$@"
"""


def _mirror_llvm(mirror: Path, llvm: Path) -> None:
    # Projects look for LLVM's tools and headers next to the clang in HIP_CLANG_PATH.
    for path in (*llvm.iterdir(), *(llvm / "bin").glob("*")):
        link = mirror / path.relative_to(llvm)
        if not os.path.lexists(link):
            link.symlink_to(path)


def path_maps(workspace: Path, toolchain: Toolchain | None) -> list[str]:
    """Return the flags that keep this machine's paths out of __FILE__ and debug information."""
    names = dict.fromkeys((workspace, workspace.resolve()), ".")
    if toolchain:
        names |= dict.fromkeys(toolchain.roots, "rocm")
    return [f"-ffile-prefix-map={directory}={name}" for directory, name in names.items()]
