"""Repack a build backend's wheel with a local version, the right tag and clean RUNPATHs."""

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
from hipbuild.gpu.binaries.byte_range import MalformedError
from hipbuild.gpu.binaries.elf import Linkage, imported_symbols
from hipbuild.gpu.binaries.needs import belongs_to
from hipbuild.gpu.binaries.unpack import unpack_archive
from hipbuild.recipe.placeholders import expand
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.rocm.torch.abi import TorchAbi, abi_of
from hipbuild.wheelhouse.manifest import Packaged
from hipbuild.wheelhouse.pinned import Pinned


def package_wheel(built: Path, environment: BuildEnvironment, pinned: Pinned) -> Packaged:
    """Repack the backend's wheel with its local version, tag, RUNPATHs and provenance."""
    plan, workspace_root = environment.plan, environment.workspace.root
    tree = workspace_root / "unpacked"
    with events.task("packaging"):
        try:
            name, upstream, _, _ = parse_wheel_filename(built.name)
            unpack_archive(built, tree)
            (dist_info,) = tree.glob("*.dist-info")
            metadata, wheel = ((dist_info / file).read_bytes() for file in ("METADATA", "WHEEL"))
        except (InvalidWheelFilename, MalformedError, FileNotFoundError, ValueError) as error:
            raise BuildError(
                "bad-wheel",
                f"the build produced {built.name}, which is not a valid wheel: {error}",
                hint="check the project's build backend",
            ) from error
        _exclude_and_rename(tree, plan)
        names = names_in_tree(tree)
        linkages = rewrite_runpaths(tree, names, plan.machine.runtime_paths)
        torch = _torch_abi(tree, linkages, environment)
        if torch:
            head, body = _split_headers(metadata)
            metadata = head + f"Requires-Dist: {torch.requirement}\n".encode() + body
        version = plan.version(upstream.public, pinned, torch.release if torch else None)
        tag = _tag(built.name, plan.recipe.wheel.tag, names, is_native=bool(linkages))
        (dist_info / "METADATA").write_bytes(_with_header(metadata, "Version", [version]))
        wheel = _with_header(wheel, "Tag", sorted(map(str, parse_tag(tag))))
        (dist_info / "WHEEL").write_bytes(_with_header(wheel, "Build", []))
        libraries = libraries_outside(names, linkages.values())
        embed_provenance(dist_info, plan, pinned, name=name, version=version, libraries=libraries)
        stem = f"{name.replace('-', '_')}-{version}"
        for directory in (dist_info.with_suffix(".data"), dist_info):
            if directory.exists():
                directory.rename(tree / f"{stem}{directory.suffix}")
        path = workspace_root / f"{stem}-{tag}.whl"
        pack_wheel(tree, f"{stem}.dist-info", path)
    return Packaged(path=path, name=name, version=version, tag=tag)


def _torch_abi(
    tree: Path, linkages: Mapping[str, Linkage], environment: BuildEnvironment
) -> TorchAbi | None:
    """Return the torch releases that a wheel works with, or None if it does not link torch."""
    needed = (library for linkage in linkages.values() for library in linkage.needed)
    if not any(belongs_to("torch", library) for library in needed):
        return None
    build_torch = find_interpreter(str(environment.python), environment.project).torch
    torch = build_torch or environment.plan.machine.python.torch
    if not (torch and torch.release):
        raise BuildError(
            "unknown-torch",
            "the wheel links with torch, but the torch version could not be determined",
            hint="set requires.torch = true in the recipe, "
            "and use --python to specify a Python that has torch",
        )
    imported = {symbol for name in linkages for symbol in imported_symbols(tree / name)}
    workspace = environment.workspace
    commands = (workspace.log_file, *workspace.root.rglob("build.ninja"))
    return abi_of(torch.release, imported, (path.read_text(errors="replace") for path in commands))


def _exclude_and_rename(tree: Path, plan: Plan) -> None:
    step = plan.recipe.wheel
    exclude(tree, (expand(pattern, plan.values) for pattern in step.exclude), "wheel.exclude")
    for pattern, template in step.rename.items():
        matches = fnmatch.filter(names_in_tree(tree), pattern)
        new_name = expand(template, plan.values)
        if len(matches) > 1 or "/" in new_name:
            raise BuildError(
                "bad-rename",
                f"cannot rename {', '.join(matches) or pattern} to {new_name}",
                hint="wheel.rename needs a pattern that matches one file, and a name without `/`",
            )
        for name in matches:  # With no match, the device code check reports what is missing.
            (tree / name).rename((tree / name).with_name(new_name))


def _tag(file_name: str, requested: str | None, names: list[str], *, is_native: bool) -> str:
    # Never use manylinux, which would promise that the wheel does not need ROCm's libraries.
    python, abi, built_for = file_name.removesuffix(".whl").split("-")[-3:]
    # A backend that packs an extension module as data does not tag the wheel for its Python.
    modules = set(re.findall(r"\.cpython-(\d+)(\w*)-[^/\n]*\.so$", "\n".join(names), re.MULTILINE))
    if abi == "none" and len(modules) == 1:
        version, flags = modules.pop()
        python, abi = f"cp{version}", f"cp{version}{flags}"
    pure = built_for == "any" and abi == "none" and not is_native
    python_and_abi = requested or f"{python}-{abi}"
    return f"{python_and_abi}-any" if pure else f"{python_and_abi}-linux_{platform.machine()}"


def _split_headers(message: bytes) -> tuple[bytes, bytes]:
    end = re.search(rb"\n(?=\r?\n)", message)
    return (message[: end.end()], message[end.end() :]) if end else (message.rstrip() + b"\n", b"")


def _with_header(message: bytes, name: str, values: list[str]) -> bytes:
    """Return a METADATA or WHEEL file with the header `name` set to `values`, one per line.

    This edits the bytes directly, because an email parser would refold the other headers.
    """
    head, body = _split_headers(message)
    pattern = re.compile(rb"^%b:.*\n" % name.encode(), re.MULTILINE | re.IGNORECASE)
    found = pattern.search(head)
    start = found.start() if found else len(head)
    lines = "".join(f"{name}: {value}\n" for value in values).encode()
    return head[:start] + lines + pattern.sub(b"", head[start:]) + body
