"""The `kernels` check finds a kernel or variable that is missing from one source file's code."""

import re

import pytest
from support.command import call

from hipbuild.checks.artifact import Reading, open_artifact
from hipbuild.checks.reading.kernels import check_kernels

# Every file has the static `step` and the template `shared`. LOSE removes one from the device code.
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
def test_a_kernel_of_the_same_name_in_another_file_does_not_hide_a_missing_one(
    compiler, compile_flags, link_flags
):
    first, second = (compiled(compiler, name, *compile_flags.split()) for name in "ab")
    lost = compiled(compiler, "c", "-DLOSE=1", *compile_flags.split())
    assert kernels_of(first)[0] == "passed"
    assert kernels_of(lost) == ("failed", f"c.o has no gfx90a code for {STEP}")
    for name in ("linked", "static.a", "merged.o"):
        valid = joined(compiler, name, [first, second], *link_flags.split())
        assert kernels_of(valid) == ("passed", "4 kernels, present for every target")
        for objects in ([lost, first], [first, lost, second]):
            broken = joined(compiler, name, objects, *link_flags.split())
            assert kernels_of(broken) == ("failed", f"{name} has no gfx90a code for {STEP}")


@pytest.mark.parametrize(
    ("other", "lose", "name"), [("-DUNUSED", 1, STEP), ("", 2, SHARED)], ids=["unused", "template"]
)
def test_an_unused_or_template_kernel_does_not_hide_a_missing_one(compiler, other, lose, name):
    objects = [compiled(compiler, "b", f"-DLOSE={lose}"), compiled(compiler, "a", *other.split())]
    library = joined(compiler, "k.so", objects, "-shared")
    assert kernels_of(library) == ("failed", f"k.so has no gfx90a code for {name}")


def test_relocatable_device_code_is_checked_once_it_is_linked(compiler):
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


# LOSE removes the variable from the device code: for every target, or only for gfx1030.
VARIABLE = """
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((managed))
extern "C" int hipGetSymbolAddress(void**, const void*);
__device__ int NAME_OF(unused);
#if !(LOSE == 1 && defined(__HIP_DEVICE_COMPILE__)) && !(LOSE == 2 && defined(__gfx1030__))
%s;
int NAME_OF(address)(void** found) { return hipGetSymbolAddress(found, &%s); }
#endif
"""
VARIABLES = {
    "device": ("__device__ int NAME_OF(table)[4]", "NAME_OF(table)"),
    "constant": ('__constant__ const char NAME_OF(table)[] = "text"', "NAME_OF(table)"),
    "managed": ('__managed__ char NAME_OF(table)[] = "text"', "NAME_OF(table)"),
    "static": ("static __device__ int table", "table"),
    "template": ("template <class T> __device__ T NAME_OF(table)", "NAME_OF(table)<long>"),
}


def with_variable(compiler, name, kind, *flags, arch="gfx90a"):
    source = VARIABLE % VARIABLES[kind]
    return compiler.hip(f"{name}.o", arch, f"-DNAME_OF(x)=x##_{name}", *flags, source=source)


def loses_table(path, target="gfx90a"):
    status, detail = kernels_of(path)
    return status == "failed" and re.fullmatch(rf"\S+ has no {target} code for \S*table\S*", detail)


@pytest.mark.parametrize(
    ("kind", "compile_flags", "link_flags"),
    [
        ("device", "-O0", "-shared"),
        ("constant", "-O2 -fno-PIC", "-no-pie -s -Wl,--defsym=main=0"),
        ("managed", "-O2 --offload-compress", "-shared -s"),
        ("static", "-Os -fno-plt", "-shared -s"),
        ("template", "-O2", "-shared -fuse-ld=lld"),
    ],
)
def test_a_lost_variable_fails_even_if_another_file_has_it(
    compiler, kind, compile_flags, link_flags
):
    good = with_variable(compiler, "a", kind, *compile_flags.split())
    lost = with_variable(compiler, "b", kind, "-DLOSE=1", *compile_flags.split())
    assert loses_table(lost)
    for name in ("linked", "static.a"):
        valid = joined(compiler, name, [good], *link_flags.split())
        assert kernels_of(valid) == ("passed", "2 variables, present for every target")
        assert loses_table(joined(compiler, name, [good, lost], *link_flags.split()))


def test_a_variable_missing_for_one_target_fails(compiler):
    flags = ("-DLOSE=2", "--offload-compress")
    fat = with_variable(compiler, "a", "device", *flags, arch="gfx90a gfx1030 gfx1100")
    assert loses_table(fat, "gfx1030")


@pytest.mark.parametrize("kind", ["static", "managed"])
def test_a_variable_missing_from_relocatable_device_code_fails(compiler, kind):
    good = with_variable(compiler, "a", kind, "-fgpu-rdc")
    lost = with_variable(compiler, "b", kind, "-fgpu-rdc", "-DLOSE=1")
    assert kernels_of(joined(compiler, "k", [good], "-fgpu-rdc", "-shared"))[0] == "passed"
    assert loses_table(joined(compiler, "k", [good, lost], "-fgpu-rdc", "-shared"))


# The host registers all of these, and clang leaves them out of the device code.
DROPPED_BY_CLANG = """
#define __device__ __attribute__((device))
static __device__ __attribute__((used)) int marked_used;
namespace thrust { struct Policy { int a; }; static const __device__ Policy par = {1}; }
const void* policy() { return &thrust::par; }
template <class T> struct Holder { static __device__ int member; };
template <class T> __device__ int Holder<T>::member;
template __device__ int Holder<char>::member;
namespace plain { __device__ int kept; }
"""


@pytest.mark.parametrize(
    ("name", "flags"), [("k.so", "-O2"), ("k.so", "-O0 -s"), ("k.o", "-O2 -fdata-sections")]
)
def test_variables_that_clang_drops_raise_no_false_alarm(compiler, name, flags):
    built = compiler.hip(name, "gfx90a", *flags.split(), source=DROPPED_BY_CLANG)
    assert kernels_of(built) == ("passed", "1 variable, present for every target")


# clang always leaves `table` out of the device code, so HIP cannot find it.
WRAPPED = """
#define __device__ __attribute__((device))
extern "C" int hipMemcpyToSymbol(const void* symbol, const void* data);
template <class T> int copy(const T& to, const void* data) { return hipMemcpyToSymbol(&to, data); }
__attribute__((noinline)) int upload(const int (&to)[4], const void* p) { return copy(to, p); }
static const __device__ int table[4] = {1, 2, 3, 4};
__device__ int kept[4];
int run(const void* data) { return %s; }
"""


@pytest.mark.parametrize(
    ("name", "flags"),
    [("k.so", "-O0 -s"), ("k.so", "-O2 -fvisibility=hidden"), ("k.o", "-O0")],
)
def test_a_lost_constant_is_followed_through_wrappers(compiler, name, flags):
    def built(use):
        return compiler.hip(name, "gfx90a", *flags.split(), source=WRAPPED % use)

    assert loses_table(built("upload(table, data)"))
    assert kernels_of(built("upload(kept, table) + hipMemcpyToSymbol(kept, table)"))[0] == "passed"
