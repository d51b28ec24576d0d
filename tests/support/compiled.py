"""Small valid and broken binaries, built with the real compiler."""

import base64
import hashlib
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path

from hipbuild.builder.launcher.prefix import HEAVY
from hipbuild.rocm.toolchain.host import find_host
from hipbuild.rocm.toolchain.model import Toolchain
from support.command import call

FAT = "gfx1100 gfx11-generic gfx90a:xnack+ gfx90a:xnack-"

# In place of HIP's headers, which take most of a small file's compile time.
PRELUDE = """
#define __global__ __attribute__((global))
struct dim3 { unsigned x, y, z; dim3(unsigned x = 1) : x(x), y(1), z(1) {} };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" int __hipPushCallConfiguration(dim3, dim3, unsigned long = 0, void* = 0);
"""
KERNELS = """
static __global__ void tiled(float* x) {
  __attribute__((shared)) volatile float tile[96];
  tile[__builtin_amdgcn_workitem_id_x()] = x[1];
  x[0] = tile[3];
}
template <class T> __global__ void typed(T* x) { *x = 4; }
__attribute__((used)) static void launch(float* x) { tiled<<<1, 1>>>(x); typed<<<1, 1>>>(x); }
"""


def heavy_header(text):
    """Return a header that is large enough to be precompiled, and yet quick to parse."""
    return f"#pragma once\nstruct {'x' * HEAVY};\n{text}"


@dataclass
class Compiler:
    rocm: Toolchain
    folder: Path

    def __truediv__(self, name):
        return self.folder / name

    def run(self, *arguments):
        call(self.rocm.clang, *self.rocm.hip_flags(find_host(None)), *arguments, cwd=self.folder)

    def hip(self, name, arch, *flags, source=KERNELS):
        """A library, unless `name` says otherwise."""
        (self / name).parent.mkdir(exist_ok=True)
        (self / f"{name}.hip").write_text(PRELUDE + source)
        kind = {
            ".o": ["-c"],
            ".co": ["-c", "--offload-device-only"],
            ".hsaco": ["-c", "--offload-device-only", "--no-gpu-bundle-output"],
            ".so": ["-shared", "--hip-link", "-fno-rtlib-add-rpath"],
            "": ["--hip-link", "-fno-rtlib-add-rpath"],
        }[Path(name).suffix]
        targets = [f"--offload-arch={target}" for target in arch.split()]
        self.run("-nogpuinc", "-fPIC", "-O2", *targets, *kind, f"{name}.hip", *flags, "-o", name)
        return self / name

    def cpp(self, name, source, *flags):
        (self / f"{name}.cpp").write_text(source)
        command = [find_host(None).cxx, "-shared", "-fPIC", f"{name}.cpp", "-Wl,--no-as-needed"]
        call(*command, f"-Wl,-soname,{Path(name).name}", *flags, "-o", name, cwd=self.folder)
        return self / name

    def tool(self, name, *arguments):
        return call(self.rocm.clang.with_name(name), *arguments, cwd=self.folder)


def bundle_of(entry_id, payload):
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 4096, len(payload), len(entry_id))
    return (header + entry_id.encode()).ljust(4096, b"\0") + payload


def wheel_of(path, contents, *, metadata="", after_record=None):
    """Someone else's wheel, which agrees with its name. `after_record` then changes it.

    It holds no time of day, so the same arguments always give the same bytes.
    """
    name, version, tag = path.stem.split("-", 2)
    info = f"{name}-{version}.dist-info"
    contents = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    } | {key.replace("INFO", info): value for key, value in contents.items()}
    contents = {
        k: v.read_bytes() if isinstance(v, Path) else v.encode() for k, v in contents.items()
    }
    record = "".join(
        f"{key},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode()[:-1]},"
        f"{len(data)}\n"
        for key, data in contents.items()
    )
    contents |= {f"{info}/RECORD": f"{record}{info}/RECORD,,\n", **(after_record or {})}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for key, data in contents.items():
            if data is not None:
                wheel.writestr(zipfile.ZipInfo(key), data, zipfile.ZIP_DEFLATED)
    return path
