"""What to tell someone whose text is not a target.

No hint names a target on the ground of similar digits, since that is mostly another chip's.
"""

import difflib
import re
from collections.abc import Sequence

from hipbuild.gpu.targets.catalog import describe, processors
from hipbuild.gpu.targets.names import known_models, misprinted, names, words_of
from hipbuild.gpu.targets.target import Target

LONGEST_NAME = 500
"""No GPU is described in more characters. The patterns would be slow on a whole log's line."""

_ASK_THE_DOCTOR = "`hipbuild doctor` shows the target of this machine's GPU"
_GIVE_A_TARGET = "give a target id such as gfx90a, or a product such as MI210 or 'RX 7900 XTX'"

# Each pattern is searched in the text in lower case. They come before any name is looked for,
# because these things share names with GPUs: a GeForce GTX 780M is no Radeon 780M.
_OTHER_THINGS = {
    r"\b(sm|compute)_?\d{2,3}[af]?\b|\+ptx\b|^(kepler|maxwell|pascal|volta|turing|ampere|ada|hopper"
    r"|blackwell)$": f"that is an NVIDIA architecture; {_GIVE_A_TARGET}",
    r"^\d{1,2}\.\d[af]?$": (
        f"that is a compute capability, as of an NVIDIA architecture; {_GIVE_A_TARGET}"
    ),
    r"\b(nvidia|geforce|quadro|tesla|[rg]tx|gt ?\d{3,4}m?|[abhv][12]00|g[hb]200|l40s?)\b"
    r"|\b[rg]tx ?\d{2}[5-9]0|\bgtx\d{3}m": f"that is an NVIDIA GPU; {_GIVE_A_TARGET}",
    r"\b(intel|xeon|i[3579]-\d{4,5}[a-z]*|arc [ab]\d{3}m?)\b": (
        f"that is a product of Intel's; {_GIVE_A_TARGET}"
    ),
    r"\bhd ?[2-8]\d{3}|\br[579] m?[2-4]\d[05]x?\b|\bfirepro\b|radeon (7500|7[78]00m series)": (
        f"that GPU is too old for the table of names; {_ASK_THE_DOCTOR}"
    ),
    r"(hdmi|dp) audio|audio (controller|device)|stream port|(pci|host) bridge"
    r"|root complex|navi \d\d usb": (
        "that line of lspci is not the GPU, and often names another chip; "
        "give the line of the VGA or display controller, or of the accelerator"
    ),
    r"^(native|auto|detect|default|host|local)$": (
        "leave --arch out to build for this machine's GPUs"
    ),
    r"^all(-major)?$": "name each target, as in --arch gfx90a,gfx942; --fat puts them in one file",
    r"^(x86[_-]64|amd64|aarch64|arm64|cpu)$": f"--arch is the GPU, not the CPU; {_GIVE_A_TARGET}",
    r"spirv": f"hipbuild builds machine code, not SPIR-V; {_GIVE_A_TARGET}",
}
_ISA_NAME = re.compile(r"amdgcn-amd-amdhsa-\w*-?(gfx[\w-]*\w)")
_OVERRIDE = re.compile(r"(?:^|hsa_override_gfx_version\w*\W+)([89]|1\d)\.(\d)\.(\d\d?|[ac])\W*$")
_DRIVERS_NUMBER = re.compile(r"(?:gfx_target_version\W*)?(\d{1,2})0(\d)(\d\d)")
_FAMILY = re.compile(r"(gfx\d{1,3})(?:[x*]{0,2})(?:-(?:all|dgpu|igpu|dcgpu))?")
_LETTERS_LIKE_DIGITS = str.maketrans("oli", "011")


def hint_for_another_thing(text: str) -> str | None:
    """Return a hint if a text names something that is easily taken for a target."""
    text = text.lower()
    if isa := _ISA_NAME.search(text):
        return f"that is the device's ISA name; give {isa[1]}"
    if numbers := _OVERRIDE.search(text):
        step = int(numbers[3]) if numbers[3].isdecimal() else int(numbers[3], 16)
        target = Target.from_version(int(numbers[1]), int(numbers[2]), step)
        if target.processor in processors():
            return f"that is a value of HSA_OVERRIDE_GFX_VERSION; it stands for {describe(target)}"
        return f"that is a version, and no GPU has it; {_GIVE_A_TARGET}"
    return next((hint for kind, hint in _OTHER_THINGS.items() if re.search(kind, text)), None)


def suggest_target(text: str, about: str = "") -> str:
    """Return a hint for a text that names no known target. `about` is the part at fault."""
    if len(text) > LONGEST_NAME:
        return _GIVE_A_TARGET
    word = (about or text).lower().partition(":")[0].strip()
    return (
        _hint_for_an_id(word)
        or _hint_for_a_name(text, about)
        or f"{_GIVE_A_TARGET}; {_ASK_THE_DOCTOR}"
    )


def candidates(names_of_processors: Sequence[str]) -> str:
    """List processors to choose from, with their products if they are only two."""
    if len(names_of_processors) == 2:
        return _either([describe(name) for name in names_of_processors])
    return _either(names_of_processors)


def _either(labels: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))


def _hint_for_an_id(word: str) -> str | None:
    if meant := misprinted(word):
        return f"did you mean {describe(meant)}? Some versions of rocm-smi misprint it"
    if meant := _misspelt(word):
        return f"did you mean {meant if ':' in meant else describe(meant)}?"
    if family := _FAMILY.fullmatch(word):
        members = [name for name in _real_processors() if name.startswith(family[1])]
        if members:
            return f"that is a family; name your GPU: {candidates(members)}"
    if word.startswith("gfx"):
        return f"hipbuild knows no GPU with that id; {_ASK_THE_DOCTOR}"
    return None


def _misspelt(word: str) -> str | None:
    """Return the id that differs from a word in anything but its number."""
    if number := _DRIVERS_NUMBER.fullmatch(word):
        word = Target.from_version(*map(int, number.groups())).processor
    plain = re.sub(r"[\W_]", "", word)
    if generic := re.fullmatch(r"gfx(9|1\d)(\d?)generic", plain):
        meant = "-".join(filter(None, [f"gfx{generic[1]}", generic[2], "generic"]))
        return meant if meant in processors() else None
    parts = re.fullmatch(
        r"(?:[a-z]*[gfx][a-z]?)??([\dl][\doli]{1,3}[ac]?)[ac]?(?:all|d?[cdi]gpu)?(xnack|sramecc)?",
        plain,
    )
    meant = f"gfx{parts[1].translate(_LETTERS_LIKE_DIGITS)}" if parts else ""
    if not parts or meant not in processors():
        return None
    if parts[2] in processors()[meant].features:
        return f"{meant}:{parts[2]}{'-' if word.endswith('-') else '+'}"
    return meant


def _real_processors() -> list[str]:
    return [name for name in processors() if not Target(name).is_generic]


def _hint_for_a_name(text: str, about: str) -> str | None:
    words = words_of(text)
    if about in ("xnack", "sramecc"):
        return f"a feature follows an id, as in gfx90a:{about}+; the id alone runs in either state"
    if not about and any(re.match("ryzen|epyc|threadripper|athlon", word) for word in words):
        return f"hipbuild knows of no GPU in that processor; {_ASK_THE_DOCTOR}"
    if not about and {"radeon", "instinct"} & set(words) and not re.search(r"\d{3}", text):
        return f"many GPUs give that name; {_ASK_THE_DOCTOR}"
    if similar := _similar_names(about or text):
        # With no target, so that the user judges by the name on the box.
        return f"did you mean {_either(similar)}? If not, {_ASK_THE_DOCTOR}"
    return None


def _similar_names(text: str) -> list[str]:
    """Return the models of the same line and digits, or else the code name that it misspells."""
    model = re.search(r"([a-z]*) ?(\d{3,4}|(?<=mi)\d\d)", " ".join(words_of(text)))
    if not model:
        chips = {key: name.text for key, name in names().items() if key.isalpha()}
        close = difflib.get_close_matches("".join(words_of(text)), chips, n=1, cutoff=0.8)
        return [chips[key] for key in close]
    line = model[1] if model[1] in ("mi", "rx", "w", "v") else ""
    of_the_line = {
        name: number[0]
        for name in known_models()
        if name.lower().startswith(line) and (number := re.search(r"\d+", name))
    }
    same = [name for name, number in of_the_line.items() if number == model[2]]
    swapped = [name for name, number in of_the_line.items() if sorted(number) == sorted(model[2])]
    return same or (swapped if line == "mi" else [])
