"""Ask uv what pip would install from a requirements file."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.base.files import url_of
from hipbuild.base.network.indexes import Indexes
from hipbuild.base.network.uv import Uv
from hipbuild.base.paths import absolute
from hipbuild.base.process import ProcessResult
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.torch.packages import is_torch_family
from hipbuild.tools.use.formats.requirements import Line, RequirementsFile

Lines = Sequence[tuple[RequirementsFile, Line]]

_REMOTE_INCLUDES = ("--requirement", "--constraint")


def indexes_for(lines: Lines, configured: Indexes) -> Indexes:
    """Return the indexes that pip would use: `configured`, updated by the options in `lines`.

    As in pip, `--index-url` discards the extra indexes that precede it.
    """
    indexes = replace(configured, merged=False)
    for file, line in lines:
        for option, value in line.options:
            if option == "--no-index":
                indexes = replace(indexes, no_index=True)
            elif option == "--index-url":
                indexes = replace(indexes, default=_url(value, file), extra=())
            elif option == "--extra-index-url":
                indexes = replace(indexes, extra=(*indexes.extra, _url(value, file)))
            elif option == "--find-links":
                indexes = replace(indexes, find_links=(*indexes.find_links, _url(value, file)))
    return indexes


def forbids_wheel(lines: Lines, name: str) -> bool:
    """Return whether `--no-binary` applies to a package. The last matching option wins."""
    is_forbidden = False
    for option, value in (pair for _, line in lines for pair in line.options):
        names = set(map(canonicalize_name, value.split(",")))
        if option in ("--no-binary", "--only-binary") and names & {name, ":all:"}:
            is_forbidden = option == "--no-binary"
        elif (option, value) == ("--no-binary", ":none:"):
            is_forbidden = False
    return is_forbidden


def compile_lines(
    lines: Lines,
    uv: Uv,
    python: Interpreter,
    directory: Path,
    installed: Collection[str],
    refreshed: Collection[str],
) -> ProcessResult:
    """Resolve the lines of a requirements file with `uv pip compile`, imitating pip.

    The `installed` packages are excluded, because pip would keep them. uv's cache is bypassed for
    the `refreshed` packages.

    Like pip, this selects the best version from any index. That may be an untrusted package with
    the name of a private one, so nothing is built from source.
    """
    arguments = ["--python", str(python.executable), "--directory", str(directory)]
    arguments += ["--index-strategy=unsafe-best-match", "--no-build"]
    arguments += ["--annotation-style=line", "--emit-index-annotation"]
    if not uv.offline:
        arguments += [f"--refresh-package={name}" for name in refreshed]
    options = dict.fromkeys(option for _, line in lines for option in line.options)
    if ("--pre", "") in options:
        arguments.append("--prerelease=allow")
    arguments += [f"--allow-insecure-host={v}" for name, v in options if name == "--trusted-host"]
    requirements = [line.spec for file, line in lines if not file.is_constraints]
    # uv builds an editable requirement despite --no-build, so it is passed as an ordinary one.
    requirements += [value for name, value in options if name == "--editable"]
    requirements += [f"{name} {value}" for name, value in options if name in _REMOTE_INCLUDES]
    with tempfile.TemporaryDirectory() as temporary:
        constraints = [line.spec for file, line in lines if file.is_constraints and line.spec]
        for option, entries in {"constraints": constraints, "excludes": installed}.items():
            if entries:  # uv warns about an empty file, which would obscure its errors.
                path = Path(temporary, f"{option}.txt")
                path.write_text("\n".join(entries), encoding="utf-8", errors="replace")
                arguments.append(f"--{option}={path}")
        return uv.run("pip", "compile", "-", *arguments, stdin="\n".join(requirements))


def torch_family_versions(python: Interpreter) -> dict[str, str]:
    """Return the installed versions of torch and its related packages."""
    installed = distributions(path=list(python.path))
    versions = {str(canonicalize_name(dist.name or "")): dist.version for dist in installed}
    return {name: version for name, version in versions.items() if is_torch_family(name)}


def _url(value: str, file: RequirementsFile) -> str:
    return value if ":/" in value else url_of(absolute(value, file.path.parent))
