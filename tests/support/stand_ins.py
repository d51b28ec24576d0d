"""Fakes of what no registry has: AMD's own ROCm packages, a ROCm torch, upstream's trees.

A stand-in ROCm is the real managed one, linked into another layout. Its compiler is real.
"""

import re
import shutil
import sys

from hipbuild.base.bundled_programs import bundled
from support.command import REPOSITORY, call

# Where each layout keeps clang, the device libraries and the runtime.
LAYOUTS = {
    "amd-old": ("llvm/bin", "amdgcn/bitcode", "lib"),
    "amd": ("lib/llvm/bin", "amdgcn/bitcode", "lib"),
    "amd-new": ("lib/llvm/bin", "lib/llvm/amdgcn/bitcode", "lib"),
    "debian": (
        "lib/llvm-22/bin",
        "lib/llvm-22/lib/clang/22/amdgcn/bitcode",
        "lib/x86_64-linux-gnu",
    ),
    "fedora": ("lib64/rocm/llvm/bin", "lib64/rocm/llvm/lib/clang/22/amdgcn/bitcode", "lib64"),
    "conda": ("bin", "lib/amdgcn/bitcode", "lib"),
    "spack": ("../llvm-amdgpu/bin", "../rocm-device-libs/amdgcn/bitcode", "lib"),
}


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def stand_in_rocm(real, root, layout="amd", *, hip="7.2", release=None):
    clang_dir, device_libs, library_dir = LAYOUTS[layout]
    root.mkdir(parents=True, exist_ok=True)
    for name in ("clang++", "clang"):
        link(root / clang_dir / name, real.clang.with_name(name))
    for name in ("ccache", "hipcc", "hipconfig"):
        link(root / "bin" / name, real.root / "bin" / name)
    link(root / device_libs, real.device_libs)
    for library in real.library_dir.glob("libamdhip64.so*"):
        link(root / library_dir / library.name, library)
    for header in (real.root / "include/hip").iterdir():
        if header.name != "hip_version.h":
            link(root / "include/hip" / header.name, header)
    major, minor = hip.split(".")
    (root / "share/hip").mkdir(parents=True)
    for name in ("include/hip/hip_version.h", "share/hip/version"):
        text = re.sub(r"(_MAJOR[= ])\d+", rf"\g<1>{major}", (real.root / name).read_text())
        (root / name).write_text(re.sub(r"(_MINOR[= ])\d+", rf"\g<1>{minor}", text))
    if release:
        (root / ".info").mkdir()
        (root / ".info/version").write_text(f"{release}-118\n")
    return root


def wrapped_rocm(rocm, folder, script):
    """A ROCm whose clang is a script around the real one."""
    root = stand_in_rocm(rocm, folder) if not folder.exists() else folder
    (clang := root / "lib/llvm/bin/clang++").unlink()
    clang.write_text(f'#!/bin/sh\nCLANG={rocm.clang}\n{script}\nexec $CLANG "$@"\n')
    clang.chmod(0o755)
    return f"--rocm={root}"


def python_with_torch(venv, hip, version="2.7.0+rocm"):
    """A venv with a torch that has a version file, and that fails if it is imported."""
    call(bundled("uv"), "--no-config", "--no-cache", "venv", "--python", sys.executable, venv)
    package = next(venv.glob("lib/*/site-packages")) / "torch"
    package.mkdir()
    (package / "__init__.py").write_text("raise SystemExit('torch was imported')\n")
    (package / "version.py").write_text(
        "from typing import Optional\n"
        f"__version__ = {version!r}\n"
        "cuda: Optional[str] = None\n"
        f"hip: Optional[str] = {hip and f'{hip}.43482-0f2d60242'!r}\n"
    )
    return venv / "bin/python"


def repinned(name, folder, pins):
    """A copy of a built-in recipe, and of the patches, that differs only in these hashes.

    No stand-in can have the commit or the sha256 of the real thing.
    """
    for part in ("recipes", "patches"):
        shutil.copytree(REPOSITORY / part, folder / part)
    recipe = folder / f"recipes/{name}.toml"
    text = recipe.read_text()
    for real, own in pins.items():
        assert real in text
        text = text.replace(real, own)
    recipe.write_text(text)
    return recipe
