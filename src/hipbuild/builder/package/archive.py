"""Package the output of a binary build as a relocatable archive."""

import glob
import os
import platform
import shutil
import tarfile
from pathlib import Path

import zstandard
from packaging.utils import canonicalize_name

from hipbuild.base import events
from hipbuild.base.errors import BuildError
from hipbuild.builder.package.exclusion import exclude
from hipbuild.builder.package.leaks import refuse_baked_prefix
from hipbuild.builder.package.provenance import embed_provenance
from hipbuild.builder.package.runpath import libraries_outside, rewrite_runpaths
from hipbuild.builder.package.wheel_file import names_in_tree
from hipbuild.builder.steps.environment import EPOCH, BuildEnvironment
from hipbuild.recipe.placeholders import expand
from hipbuild.wheelhouse.manifest import Packaged
from hipbuild.wheelhouse.pinned import Pinned

_ZSTD_LEVEL = 12


def package_archive(environment: BuildEnvironment, upstream_version: str) -> Packaged:
    """Package the build's install prefix, together with the files listed in `binary.files`."""
    plan, tree = environment.plan, environment.prefix
    recipe = plan.recipe
    tree.mkdir(exist_ok=True)
    _copy_listed_files(environment, tree)
    with events.task("packaging"):
        exclude(tree, (expand(p, plan.values) for p in recipe.binary.exclude), "binary.exclude")
        _make_links_relative(tree, environment.nominal_prefix)
        names = names_in_tree(tree)
        if not names:
            raise BuildError(
                "nothing-installed",
                f"the build of {recipe.name} did not install any files",
                hint='list the outputs, as in [binary] files = { bin = ["{build}/my-program"] }, '
                'or install with make: goals = ["install"], variables = { PREFIX = "{prefix}" }',
            )
        linkages = rewrite_runpaths(tree, names, plan.machine.runtime_paths)
        libraries = libraries_outside(names, linkages.values())
        refuse_baked_prefix(tree, names, environment.nominal_prefix, recipe.verify.unused_prefix)
        name = canonicalize_name(recipe.name)
        tag = f"linux_{platform.machine()}"
        version = plan.version(upstream_version.partition("+")[0], Pinned())
        records = tree / "share/hipbuild" / name
        embed_provenance(records, plan, Pinned(), name=name, version=version, libraries=libraries)
        stem = f"{name.replace('-', '_')}-{version}-{tag}"
        path = environment.workspace / f"{stem}.tar.zst"
        _pack(tree, stem, path)
    return Packaged(path=path, name=name, version=version, tag=tag)


def _copy_listed_files(environment: BuildEnvironment, tree: Path) -> None:
    escaped = {name: glob.escape(text) for name, text in environment.placeholders.items()}
    for directory, templates in environment.plan.recipe.binary.files.items():
        (tree / directory).mkdir(parents=True, exist_ok=True)
        for template in templates:
            # Path.glob does not accept absolute patterns.
            pattern = os.path.join(escaped["source"], expand(template, escaped))  # noqa: PTH118
            found = glob.glob(pattern, recursive=True)  # noqa: PTH207
            if "**" in template and not template.endswith("/"):
                # CMake mirrors the source directories in the build, and their names may match.
                found = [match for match in found if not Path(match).is_dir()]
            paths = sorted(map(Path, found))
            if not paths:
                raise BuildError(
                    "nothing-installed",
                    f"the build produced no file that matches {template}",
                    hint=f"fix binary.files; the build is kept in {environment.workspace.root}",
                )
            for path in paths:
                _copy(path, tree / directory / path.name, siblings={match.name for match in paths})


def _copy(path: Path, copy: Path, siblings: set[str]) -> None:
    if path.is_dir():
        shutil.copytree(path, copy, dirs_exist_ok=True)
    elif os.path.lexists(copy):
        raise BuildError(
            "name-clash",
            f"binary.files matches two files named {copy.name}; the second is {path}",
            hint="narrow the patterns, or put the files into different directories",
        )
    else:
        keep_symlink = path.is_symlink() and str(path.readlink()) in siblings
        shutil.copy(path, copy, follow_symlinks=not keep_symlink)


def _make_links_relative(tree: Path, nominal_prefix: Path) -> None:
    for link in sorted(filter(Path.is_symlink, tree.rglob("*"))):
        target = Path(os.path.normpath(link.parent / link.readlink()))
        if target.is_relative_to(nominal_prefix):
            target = tree / target.relative_to(nominal_prefix)
        if not target.is_relative_to(tree):
            raise BuildError(
                "bad-link",
                f"{link.relative_to(tree)} is a link to {target}, outside the archive",
                hint="exclude it with binary.exclude",
            )
        link.unlink()
        link.symlink_to(os.path.relpath(target, link.parent))


def _pack(tree: Path, top_directory: str, archive: Path) -> None:
    # The same files must always give the same bytes.

    def normalize(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = EPOCH
        return member

    compressor = zstandard.ZstdCompressor(level=_ZSTD_LEVEL, write_checksum=True)
    with (
        compressor.stream_writer(archive.open("wb")) as stream,
        tarfile.open(fileobj=stream, mode="w|") as tar,
    ):
        tar.add(tree, top_directory, filter=normalize)
        # Each member refers back to `tar`. That cycle would keep the compressor's 40 MB alive for a
        # long time, because garbage collection is triggered by object counts, not by bytes.
        tar.getmembers().clear()
