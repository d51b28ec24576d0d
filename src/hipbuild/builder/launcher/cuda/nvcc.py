"""Translate nvcc's flags into clang's.

Each of nvcc's options has a long and a short name, and takes its value after `=` or as the next
argument. The tables list names without their dashes.
"""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from hipbuild.builder.launcher.flags import COMPILING_WITH_VALUE

_FLUSH = "-fgpu-flush-denormals-to-zero"
_APPROXIMATE = "-fno-hip-fp32-correctly-rounded-divide-sqrt"
_NO_FLUSH = "-fno-gpu-flush-denormals-to-zero"
_PRECISE = "-fhip-fp32-correctly-rounded-divide-sqrt"

# These only tune or describe NVIDIA's compiler and GPUs.
_DROPPED_SWITCHES = re.compile(
    "expt-relaxed-constexpr|(expt-)?extended-lambda|generate-line-info|lineinfo|device-debug|G"
    "|allow-unsupported-compiler|use-local-env|forward-unknown-(to-host-(compiler|linker)|opts)"
    "|extra-device-vectorization|restrict|source-in-ptx|src-in-ptx|resource-usage|res-usage|keep"
    "|keep-device-functions|dlink-time-opt|dlto|gen-opt-lto|no-compress|(no-)?display-error-number"
    "|(no-)?err-no|Wno-deprecated-gpu-targets|Wdefault-stream-launch|Wext-lambda-captures-this"
    "|Wmissing-launch-bounds|no-host-device-(initializer-list|move-forward)|nohd(initlist|moveforward)"
    "|extensible-whole-program|ewp|disable-optimizer-constants|objdir-as-tempdir|objtemp"
    "|dont-use-profile|noprof|force-cl-env-setup|lto|no-align-double|no-device-link|nodlink"
    r"|augment-host-linker-script|aug-hls|relocatable-ptx|reloc-ptx|jobserver|t\d+"
)
_DROPPED_WITH_VALUE = re.compile(
    "generate-code|gencode|gpu-architecture|arch|gpu-code|code|maxrregcount|threads|t"
    "|(ptxas|nvlink|fatbin|archive)-options|X(ptxas|nvlink|fatbin|archive|cudafe|cicc)"
    "|diag-(suppress|warn|error)|compiler-bindir|ccbin|cudart|cudadevrt|keep-dir|machine"
    "|split-compile(-extended)?|optimization-info|opt-info|dopt|compress-mode|Ofast-compile|Ofc"
    "|static-global-template-stub|device-entity-has-hidden-visibility|brief-diagnostics|time|jump-table-density|jtd"
    "|brief-diag|archiver-binary|arbin|device-stack-protector|fdevice-time-trace"
    "|libdevice-directory|ldir|target-directory|target-dir|host-linker-script|hls"
    # torch links no device code. A call into another file then fails to link.
    "|relocatable-device-code|rdc"
)
_SWITCHES = {
    # Not -ffast-math, which also assumes that there is no NaN or infinity, and affects host code.
    "use_fast_math": [_FLUSH, _APPROXIMATE],
    "device-c|dc|device-w|dw": ["-c"],
    "m64": ["-m64"],
    "Wreorder": ["-Wreorder"],
    "Wno-deprecated-declarations": ["-Wno-deprecated-declarations"],
    "generate-dependency-targets": ["-MP"],
    "disable-warnings": ["-w"],
    "no-exceptions|noeh": ["-fno-exceptions"],
    "generate-dependencies-with-compile": ["-MD"],
    "generate-nonsystem-dependencies-with-compile": ["-MMD"],
}
_CHOICES = {
    "ftz": {"true": [_FLUSH], "false": [_NO_FLUSH]},
    "fmad": {"true": [], "false": ["-Xarch_device", "-ffp-contract=off"]},
    # clang has one flag for both. Being more precise than requested is harmless.
    "prec-div|prec-sqrt": {"true": [_PRECISE], "false": []},
    "default-stream": {"per-thread": ["-fgpu-default-stream=per-thread"], "legacy": [], "null": []},
}
# The value of these is a list that is separated by commas.
_PREFIXES = {
    "std": "-std=",
    "optimize": "-O",
    "ftemplate-depth": "-ftemplate-depth=",
    "ftemplate-backtrace-limit": "-ftemplate-backtrace-limit=",
    "define-macro": "-D",
    "undefine-macro": "-U",
    "include-path": "-I",
    "system-include": "-isystem",
    "pre-include": "-include ",
    "library-path": "-L",
    "library": "-l",
    "linker-options": "-Wl,",
    "output-file": "-o",
    "dependency-output": "-MF",
    "dependency-target-name": "-MT",
}
_HOST_OPTIONS = re.compile("compiler-options|Xcompiler")
_OPTIONS_FILE = re.compile("options-file|optf")
# The value of nvcc's `-Werror all-warnings,reorder`. clang's -Werror has none.
_WARNING_KINDS = re.compile(
    "(,?(all-warnings|cross-execution-space-call|default-stream-launch|missing-launch-bounds"
    "|ext-lambda-captures-this|reorder|deprecated-declarations))+"
)
# Flags for the host compiler that clang would apply to device code too, such as -ffast-math.
_CHANGES_DEVICE_CODE = re.compile(r"-O.*|-f.*(math|fp-|unroll|inline).*")
# `-name`, `--name=value`, or `--name value` in one argument.
_OPTION = re.compile(r"--?([A-Za-z][\w-]*)(?:[= ](.*))?", re.DOTALL)
_CLANG_TAKES_A_VALUE = {*COMPILING_WITH_VALUE, "-Xclang", "-Xlinker", "-o", "-D", "-I", "-MF"}


def translate(arguments: list[str]) -> list[str]:
    """Return `arguments` with each of nvcc's flags replaced or dropped. Others are unchanged."""
    translated: list[str] = []
    pending = arguments[::-1]
    while pending:
        argument = pending.pop()
        option = _OPTION.fullmatch(argument)
        if argument in _CLANG_TAKES_A_VALUE and pending:
            translated += [argument, pending.pop()]
        elif argument == "-x" and pending[-1:] == ["cu"]:
            translated += [argument, pending.pop().replace("cu", "hip")]
        elif argument.startswith("-U__CUDA_NO_HALF"):
            # torch switches the operators of __half off for both vendors, under different names.
            translated += [argument, argument.replace("CUDA", "HIP")]
        elif not option:
            translated.append(argument)
        elif (flags := _for_switch(option[1])) is not None:
            translated += flags
        else:
            value = option[2] if option[2] is not None else "".join(pending[-1:])
            flags = _for_option(option[1], value)
            translated += [argument] if flags is None else flags
            if flags is not None and option[2] is None:
                del pending[-1:]
    # A request for precision overrides --use_fast_math, whichever comes first.
    for precise, fast in ((_NO_FLUSH, _FLUSH), (_PRECISE, _APPROXIMATE)):
        if precise in translated and fast not in arguments:
            translated = [flag for flag in translated if flag != fast]
    return translated


def _for_switch(name: str) -> list[str] | None:
    if _DROPPED_SWITCHES.fullmatch(name):
        return []
    return next((flags for names, flags in _SWITCHES.items() if re.fullmatch(names, name)), None)


def _for_option(name: str, value: str) -> list[str] | None:
    """Return clang's flags for the nvcc option `name` with `value`, or None if it is unknown."""
    if _DROPPED_WITH_VALUE.fullmatch(name) or (
        name == "Werror" and _WARNING_KINDS.fullmatch(value)
    ):
        return []
    if name == "O" and value.isdigit():
        return [f"-O{value}"]
    if _HOST_OPTIONS.fullmatch(name):
        return list(_for_host(value))
    if _OPTIONS_FILE.fullmatch(name):
        texts = (Path(file).read_text(encoding="utf-8") for file in value.split(","))
        return translate(shlex.split(" ".join(texts)))
    for names, choices in _CHOICES.items():
        if re.fullmatch(names, name):
            return choices.get(value)
    for names, prefix in _PREFIXES.items():
        if re.fullmatch(names, name):
            *separate, joined = prefix.split(" ")
            return [flag for each in value.split(",") for flag in (*separate, joined + each)]
    return None


def _for_host(value: str) -> Iterator[str]:
    """Yield clang's flags for an -Xcompiler value such as `-fPIC,-O3` or `'-fPIC -O3'`."""
    # A comma separates flags, unless it is escaped or belongs to one such as -Wl,-z,now.
    for flag in re.split(r"\s+|(?<!-W[lap])(?<!\\),(?=-)", re.sub("[\"']", "", value).strip(" ,")):
        if _CHANGES_DEVICE_CODE.fullmatch(flag):
            yield "-Xarch_host"
        if flag:
            yield flag.replace("\\,", ",")


def with_standard(arguments: list[str], minimum: int) -> list[str]:
    """Return `arguments` with any -std flag older than C++ `minimum`, such as 20, raised to it."""

    def raised(argument: str) -> str:
        found = re.fullmatch(r"--?std=(c|gnu)\+\+(11|14|17|1y|1z|20)", argument)
        year = found and int({"1y": "14", "1z": "17"}.get(found[2], found[2]))
        return f"-std={found[1]}++{minimum}" if found and year and year < minimum else argument

    return [raised(argument) for argument in arguments]
