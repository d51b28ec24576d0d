"""The compiler flags that the launcher understands.

A command with any other flag is run as it is, without splitting or caching. A flag belongs here
only if it means the same in a host-only or device-only compile as in a full one, reads no file that
a depfile would omit, writes no file except the object, and does not depend on the machine.
"""

import re
from collections.abc import Sequence

_F_OPTIONS = (
    "PIC|pic|PIE|pie|exceptions|rtti|common|plt|wrapv|trapv|permissive|builtin.*|inline.*"
    "|strict-.*|visibility.*|(function|data)-sections|omit-frame-pointer|stack-(prot|clash).*"
    "|cf-protection.*|semantic-interposition|(asynchronous-)?unwind-tables|threadsafe-statics"
    "|(un)?signed-(char|zeros)|char8_t|sized-deallocation|ms-extensions|bracket-depth=.*"
    "|template-.*|constexpr-.*|fast-math|.*-math(-.*)?|math-errno|fp-(contract|model)=.*"
    "|honor-.*|approx-func|denormal-fp-math.*|(slp-|tree-)?vectorize|unroll-loops|openmp-simd"
    "|(color|caret)-diagnostics|diagnostics-(color|show).*|message-length=.*|error-limit=.*"
    "|(file|debug|macro)-prefix-map=.*|gpu-(flush-|default-stream|defer-diag|approx-|exclude-).*"
    "|cuda-(flush-|approx-|host-device-).*|hip-(fp32-|kernel-arg|new-launch).*"
    "|offload-uniform-block"
)

DEBUG_INFO = re.compile(r"-g(\d|gdb\d?|dwarf(-\d)?|line-tables-only)?")
COMPILING = re.compile(
    r"-[DUI].+|-(isystem|iquote|idirafter).+|-O(\d|s|z|g|fast)?|--?std=.+|-stdlib=.+"
    r"|-W(?![lap],|invalid-pch).*|-w|-pedantic.*|-pthread|-fopenmp|-pipe|-ansi|-Qunused-arguments"
    rf"|{DEBUG_INFO.pattern}|-m(?!llvm|.*native)[\w.=+,-]+"
    rf"|-f(no-)?({_F_OPTIONS})|-fno-(gpu-rdc|lto|openmp)|-nogpu(inc|lib)|-parallel-jobs=\d+"
    r"|--(rocm-path|(rocm|hip)-device-lib-path|hip-path|gcc-install-dir|gcc-toolchain)=.+"
    r"|--(sysroot|target|driver-mode|gpu-max-threads-per-block)=.+"
    r"|--(start|end)-no-unused-arguments",
    re.DOTALL,
)
# Flags whose value is the next argument, each with a pattern for the supported values.
COMPILING_WITH_VALUE = {
    **dict.fromkeys(("-isystem", "-iquote", "-idirafter", "-include", "-imacros"), ".+"),
    **dict.fromkeys(("-Xarch_host", "-Xarch_device"), COMPILING.pattern),
    "-mllvm": r"--?(amdgpu|inline|unroll|greedy|enable|disable)[\w=.-]*",
    "--param": r"[\w=-]+",
}
BUNDLING = re.compile(
    r"--(offload-arch|cuda-gpu-arch|amdgpu-target)=.+"
    r"|--(no-)?offload-compress(ion-level=\d+)?"
)
LINKING = re.compile(
    r"-[Ll].+|-Wl,.*|-shared|-rdynamic|-(no-)?pie|-s|-static-lib.*|--hip-link|-no-hip-rt"
    r"|--?(rtlib|unwindlib)=.+|-fuse-ld=.+|-f(no-)?rtlib-add-rpath|[^-@].*\.(o|a|so[.\d]*)",
    re.DOTALL,
)
LINKING_WITH_VALUE = ("-L", "-l", "-Xlinker")

LANGUAGE_OF_SUFFIX = {"c": "c", "hip": "hip"} | dict.fromkeys(("cc", "cpp", "cxx", "C"), "c++")


def without_inherited_debug_info(arguments: list[str], python_flags: Sequence[str]) -> list[str]:
    """Remove the -g that setuptools copies from Python's own build, and keep any other.

    setuptools passes Python's flags as one contiguous sequence, and the project's flags after them.
    """
    inherited = list(python_flags)
    kept = [flag for flag in inherited if not DEBUG_INFO.fullmatch(flag)]
    for start in range(len(arguments)):
        end = start + len(inherited)
        if arguments[start:end] == inherited:
            return [*arguments[:start], *kept, *arguments[end:]]
    return arguments
