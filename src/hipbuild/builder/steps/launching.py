"""Put the launcher between a build and its compilers."""

import os
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.records import digest_of
from hipbuild.base.wording import counted
from hipbuild.builder.launcher.embed import PLACEHOLDER
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.store import STAND_IN, STAND_IN_SCRIPT
from hipbuild.rocm.interpreter import bare_python
from hipbuild.rocm.toolchain.host import Host
from hipbuild.rocm.toolchain.model import Toolchain

# An empty stand-in takes the place of hipbuild/__init__.py, which needs site-packages.
_START = (
    "import sys; sys.modules['hipbuild'] = top = type(sys)('hipbuild'); "
    "top.__path__ = [sys.argv.pop(1)]; "
    "from hipbuild.builder.launcher.main import main; sys.exit(main())"
)


@dataclass(frozen=True)
class Launcher:
    """The launcher, as it is installed for one build."""

    setup: Setup
    wrappers: Path
    """Programs that stand in for the compilers, where a launcher cannot be named."""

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
        """Write the launcher's setup and the compilers' wrappers into a workspace.

        `outside` names folders of headers that differ from user to user. `plain_name` leads to the
        workspace too. `salt` is what else the results depend on. `choices` are for the `Setup`.
        """
        folder = workspace / "launcher"
        folder.mkdir()
        wrappers = plain_name / folder.name
        places = [(str(path), ".") for path in (workspace, workspace.resolve(), plain_name)]
        for name, path in outside.items():
            places += [(str(each), name) for each in (path, path.resolve())]
        places.sort(key=lambda place: -len(place[0]))  # One may lie inside another.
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
        files.write_script(folder / STAND_IN, STAND_IN_SCRIPT)
        files.write_script(folder / "launch", _script(setup.file))
        files.write_script(folder / "bin/ninja", _ninja_script(workspace / "tools/ninja"))
        for name, path in real.items():
            files.write_script(folder / name, _script(setup.file, path))
        if toolchain:
            _link_the_rest(folder / "llvm", toolchain.clang.parent.parent)
        return cls(setup, wrappers)

    @property
    def clang(self) -> Path:
        """The wrapper for clang++."""
        return self.wrappers / "llvm/bin/clang++"

    def variables(self, host: Host, *, wrap_host: bool) -> dict[str, str]:
        """Return the variables that lead CMake, hipcc and, with `wrap_host`, CC and CXX to it."""
        languages = ("C", "CXX", "HIP")
        variables = {f"CMAKE_{n}_COMPILER_LAUNCHER": self.wrappers / "launch" for n in languages}
        variables["PATH"] = self.wrappers / "bin"
        if self.setup.clangs:
            # hipcc takes no launcher, but can be told where its clang is.
            variables["HIP_CLANG_PATH"] = self.clang.parent
        for name, path in {"CC": host.cc, "CXX": host.cxx}.items():
            if path and wrap_host:
                variables[name] = self.wrappers / "host" / path.name
        return {name: str(path) for name, path in variables.items()}

    def journal(self) -> list[str]:
        """Return the lines of the launcher's journal."""
        return (files.content_of(self.setup.journal) or b"").decode(errors="replace").splitlines()

    def summary(self) -> str | None:
        """Say how many passes were compiled and how many were cached, if there were any."""
        counts = Counter(line.partition(" ")[0] for line in self.journal())
        passes = counted(counts["compiled"], "pass", "passes")
        parts = [f"{passes} compiled, {counts['cached']} from the cache"]
        if counts["parsed"]:
            parts.append(f"{counts['parsed']} only parsed, since their IR is as before")
        if counts["header"]:
            parts.append(f"{counts['header']} used a precompiled header")
        if counts["whole"]:
            parts.append(f"{counted(counts['whole'], 'HIP command')} ran whole")
        if counts["uncached"]:
            parts.append(f"{counts['uncached']} cannot be cached, and the log says why")
        return "; ".join(parts) if counts else None


def _script(*arguments: Path) -> str:
    package = Path(__file__).parents[2]
    words = [*bare_python(), "-c", _START, *map(str, (package, *arguments))]
    return f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'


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


def _link_the_rest(mirror: Path, llvm: Path) -> None:
    # Projects look beside HIP_CLANG_PATH's clang for its tools and headers.
    for path in (*llvm.iterdir(), *(llvm / "bin").glob("*")):
        link = mirror / path.relative_to(llvm)
        if not os.path.lexists(link):
            link.symlink_to(path)


def path_maps(workspace: Path, toolchain: Toolchain | None) -> list[str]:
    """Return the flags that keep the builder's folders out of __FILE__ and debug information."""
    names = dict.fromkeys((workspace, workspace.resolve()), ".")
    if toolchain:
        names |= dict.fromkeys(toolchain.roots, "rocm")
    return [f"-ffile-prefix-map={folder}={name}" for folder, name in names.items()]
