"""Turn a backend's wheel into hipbuild's: labelled, retagged, and with a clean RUNPATH."""

import fnmatch
import platform
import re
from collections.abc import Mapping
from pathlib import Path

from packaging.tags import parse_tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from hipbuild.base import events
from hipbuild.base.errors import BuildError
from hipbuild.builder.package.exclusion import exclude
from hipbuild.builder.package.provenance import embed_provenance
from hipbuild.builder.package.runpath import libraries_outside, rewrite_runpaths
from hipbuild.builder.package.wheel_file import names_in_tree, pack_wheel
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.gpu.binaries.elf import Linkage, imported_symbols
from hipbuild.gpu.binaries.needs import belongs_to
from hipbuild.gpu.binaries.unpack import unpack_archive
from hipbuild.gpu.binaries.window import MalformedError
from hipbuild.recipe.placeholders import expand
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.rocm.torch.abi import TorchAbi, abi_of
from hipbuild.wheelhouse.manifest import Packaged
from hipbuild.wheelhouse.pinned import Pinned


def package_wheel(built: Path, environment: BuildEnvironment, pinned: Pinned) -> Packaged:
    """Repack the backend's wheel with its label, tag, RUNPATHs and provenance."""
    plan, scratch = environment.plan, environment.workspace.root
    tree = scratch / "unpacked"
    with events.task("packaging"):
        try:
            name, upstream, _, _ = parse_wheel_filename(built.name)
            unpack_archive(built, tree)
            (info,) = tree.glob("*.dist-info")
            metadata, wheel = ((info / file).read_bytes() for file in ("METADATA", "WHEEL"))
        except (InvalidWheelFilename, MalformedError, FileNotFoundError, ValueError) as error:
            raise BuildError(
                "bad-wheel",
                f"the build made {built.name}, which is not a valid wheel: {error}",
                hint="check the project's build backend",
            ) from error
        _arrange(tree, plan)
        names = names_in_tree(tree)
        linkages = rewrite_runpaths(tree, names, plan.machine.runtime_paths)
        torch = _torch_abi(tree, linkages, environment)
        if torch:
            head, body = _split(metadata)
            metadata = head + f"Requires-Dist: {torch.requirement}\n".encode() + body
        version = plan.version(upstream.public, pinned, torch.release if torch else None)
        tag = _tag(built.name, plan.recipe.wheel.tag, names, is_native=bool(linkages))
        (info / "METADATA").write_bytes(_with_header(metadata, "Version", [version]))
        wheel = _with_header(wheel, "Tag", sorted(map(str, parse_tag(tag))))
        (info / "WHEEL").write_bytes(_with_header(wheel, "Build", []))
        libraries = libraries_outside(names, linkages.values())
        embed_provenance(info, plan, pinned, name=name, version=version, libraries=libraries)
        stem = f"{name.replace('-', '_')}-{version}"
        for folder in (info.with_suffix(".data"), info):
            if folder.exists():
                folder.rename(tree / f"{stem}{folder.suffix}")
        path = scratch / f"{stem}-{tag}.whl"
        pack_wheel(tree, f"{stem}.dist-info", path)
    return Packaged(path=path, name=name, version=version, tag=tag)


def _torch_abi(
    tree: Path, linkages: Mapping[str, Linkage], environment: BuildEnvironment
) -> TorchAbi | None:
    """Return the releases of torch that the wheel runs with, if it links torch."""
    needed = (library for linkage in linkages.values() for library in linkage.needed)
    if not any(belongs_to("torch", library) for library in needed):
        return None
    own = find_interpreter(str(environment.python), environment.project).torch
    torch = own or environment.plan.machine.python.torch
    if not (torch and torch.release):
        raise BuildError(
            "unknown-torch",
            "the wheel links torch, and the version of that torch is not known",
            hint="set requires.torch = true in the recipe, and name its Python with --python",
        )
    imported = {symbol for name in linkages for symbol in imported_symbols(tree / name)}
    workspace = environment.workspace
    commands = (workspace.log_file, *workspace.root.rglob("build.ninja"))
    return abi_of(torch.release, imported, (path.read_text(errors="replace") for path in commands))


def _arrange(tree: Path, plan: Plan) -> None:
    step = plan.recipe.wheel
    exclude(tree, (expand(pattern, plan.values) for pattern in step.exclude), "wheel.exclude")
    for pattern, template in step.rename.items():
        matches = fnmatch.filter(names_in_tree(tree), pattern)
        new_name = expand(template, plan.values)
        if len(matches) > 1 or "/" in new_name:
            raise BuildError(
                "bad-rename",
                f"cannot rename {', '.join(matches) or pattern} to {new_name}",
                hint="wheel.rename takes a pattern for one file, and a new name with no folder",
            )
        for name in matches:  # If there is none, the check for device code says what is missing.
            (tree / name).rename((tree / name).with_name(new_name))


def _tag(file_name: str, asked: str | None, names: list[str], *, is_native: bool) -> str:
    # Never manylinux: the wheel needs ROCm's libraries, which that would promise it does not.
    python, abi, built_for = file_name.removesuffix(".whl").split("-")[-3:]
    # A backend that packs an extension module as data does not know that it suits one Python only.
    modules = set(re.findall(r"\.cpython-(\d+)(\w*)-[^/\n]*\.so$", "\n".join(names), re.MULTILINE))
    if abi == "none" and len(modules) == 1:
        version, flags = modules.pop()
        python, abi = f"cp{version}", f"cp{version}{flags}"
    pure = built_for == "any" and abi == "none" and not is_native
    python_and_abi = asked or f"{python}-{abi}"
    return f"{python_and_abi}-any" if pure else f"{python_and_abi}-linux_{platform.machine()}"


def _split(message: bytes) -> tuple[bytes, bytes]:
    end = re.search(rb"\n(?=\r?\n)", message)
    return (message[: end.end()], message[end.end() :]) if end else (message.rstrip() + b"\n", b"")


def _with_header(message: bytes, name: str, values: list[str]) -> bytes:
    """Replace a header where it stands. An email parser would also refold the others."""
    head, body = _split(message)
    pattern = re.compile(rb"^%b:.*\n" % name.encode(), re.MULTILINE | re.IGNORECASE)
    found = pattern.search(head)
    start = found.start() if found else len(head)
    lines = "".join(f"{name}: {value}\n" for value in values).encode()
    return head[:start] + lines + pattern.sub(b"", head[start:]) + body
