"""A kernel that one source file loses, in each kind of file that the real compiler makes."""

import pytest
from support.command import call

from hipbuild.checks.artifact import Reading, open_artifact
from hipbuild.checks.kernels import check_kernels

# Every file has the static `step` and the template `shared`. LOSE takes one out of its device code.
SOURCE = """
#ifndef __HIP_DEVICE_COMPILE__
#undef LOSE
#endif
#if LOSE != 1
static __global__ void step(int* p) { *p = 1; }
#ifndef UNUSED
void NAME(int* p) { step<<<1, 1>>>(p); }
#endif
#endif
template <class T> __global__ void shared(T* p) { *p = 2; }
#if LOSE != 2
void NAME(long* p) { shared<<<1, 1>>>(p); }
#endif
__global__ void NAME(float* p) { *p = 3; }
"""
STEP, SHARED = "_ZL4stepPi", "_Z6sharedIlEvPT_"


def compiled(compiler, name, *flags):
    return compiler.hip(f"{name}.o", "gfx90a", f"-DNAME={name}", *flags, source=SOURCE)


def kernels_of(path):
    check = check_kernels(Reading(open_artifact(path, path.parent)))
    return check.status, check.detail


def joined(compiler, name, objects, *flags):
    (compiler / name).unlink(missing_ok=True)
    if name.endswith(".a"):
        call("ar", "rc", compiler / name, *objects)
    elif name.endswith(".o"):
        call("ld", "-r", "-o", compiler / name, *objects)
    else:
        compiler.run("--hip-link", "--offload-arch=gfx90a", *flags, *objects, "-o", name)
    return compiler / name


@pytest.mark.parametrize(
    ("compile_flags", "link_flags"),
    [
        ("-O0", "-shared -s"),
        ("-O2 --offload-compress", "-shared -fuse-ld=lld -Wl,--emit-relocs"),
        ("-Os -fno-plt -ffunction-sections -fdata-sections", "-shared -Wl,--gc-sections"),
        ("-O2 -fno-PIC", "-no-pie -s -Wl,--defsym=main=0"),
    ],
)
def test_a_namesake_in_another_file_hides_no_lost_kernel(compiler, compile_flags, link_flags):
    first, second = (compiled(compiler, name, *compile_flags.split()) for name in "ab")
    lost = compiled(compiler, "c", "-DLOSE=1", *compile_flags.split())
    assert kernels_of(first)[0] == "passed"
    assert kernels_of(lost) == ("failed", f"c.o has no gfx90a code for {STEP}")
    for name in ("linked", "static.a", "merged.o"):
        sound = joined(compiler, name, [first, second], *link_flags.split())
        assert kernels_of(sound) == ("passed", "4 kernels, each there for every target")
        for objects in ([lost, first], [first, lost, second]):
            broken = joined(compiler, name, objects, *link_flags.split())
            assert kernels_of(broken) == ("failed", f"{name} has no gfx90a code for {STEP}")


@pytest.mark.parametrize(
    ("other", "lose", "name"), [("-DUNUSED", 1, STEP), ("", 2, SHARED)], ids=["unused", "template"]
)
def test_other_kinds_of_namesake(compiler, other, lose, name):
    objects = [compiled(compiler, "b", f"-DLOSE={lose}"), compiled(compiler, "a", *other.split())]
    library = joined(compiler, "k.so", objects, "-shared")
    assert kernels_of(library) == ("failed", f"k.so has no gfx90a code for {name}")


def test_relocatable_device_code_is_judged_once_it_is_linked(compiler):
    first, second = (compiled(compiler, name, "-fgpu-rdc") for name in "ab")
    lost = compiled(compiler, "c", "-fgpu-rdc", "-DLOSE=1")
    assert kernels_of(joined(compiler, "k.a", [first, lost]))[0] == "not-run"
    for flag in ("-shared", "--emit-static-lib"):
        assert kernels_of(joined(compiler, "k", [first, second], "-fgpu-rdc", flag))[0] == "passed"
        status, detail = kernels_of(joined(compiler, "k", [first, lost], "-fgpu-rdc", flag))
        assert (status, STEP in detail) == ("failed", True)


def test_a_linker_that_sorts_functions_raises_no_false_alarm(compiler):
    objects = [compiled(compiler, name, "-O0", "-ffunction-sections") for name in "ab"]
    for order in ("--sort-section=name", "--shuffle-sections=.text*=-1"):
        library = joined(compiler, "k.so", objects, "-shared", "-fuse-ld=lld", f"-Wl,{order}")
        assert kernels_of(library)[0] == "passed"
