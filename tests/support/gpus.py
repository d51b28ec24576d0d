"""Fake GPUs: see ../stand_in_hip/README.md."""

from pathlib import Path

from hipbuild.rocm.toolchain.host import find_host
from support.command import call

SOURCE = Path(__file__).parents[1] / "stand_in_hip"


def build_stand_in_runtime(rocm, folder):
    compile_library = [find_host(None).cxx, "-std=c++17", "-shared", "-fPIC"]
    hip = ["-D__HIP_PLATFORM_AMD__", "-isystem", rocm.root / "include", "-l:libzstd.so.1"]
    for soname, arguments in {
        "libamdhip64.so.7": ["hip.cpp", *hip, "-Wl,--version-script=hip.map"],
        "librocblas.so.5": ["rocblas.cpp"],
        "librccl.so.1": ["rccl.cpp"],
    }.items():
        call(
            *compile_library, *arguments, f"-Wl,-soname,{soname}", "-o", folder / soname, cwd=SOURCE
        )
    (folder / "rocblas/library").mkdir(parents=True)
    for processor in ("gfx90a", "gfx1030"):
        (folder / f"rocblas/library/TensileLibrary_lazy_{processor}.dat").touch()
    return folder


def statuses(report):
    return {check["name"]: check["status"] for check in report["checks"]}


def check_named(report, name):
    return next(check for check in report["checks"] if check["name"] == name)
