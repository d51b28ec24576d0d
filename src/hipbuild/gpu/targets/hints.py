"""Hints for values that are not valid GPU targets.

A hint never suggests a target just because its digits are similar: that is usually another chip.
"""

import difflib
import re
from collections.abc import Sequence

from hipbuild.gpu.targets.catalog import describe, processors
from hipbuild.gpu.targets.names import known_models, misprinted, names, words_of
from hipbuild.gpu.targets.target import Target

MAX_NAME_LENGTH = 500
"""The longest text to parse as a GPU description. It keeps the regexes fast on long log lines."""

_RUN_DOCTOR = "`hipbuild doctor` shows the target of this machine's GPU"
_SPECIFY_A_TARGET = "specify a target such as gfx90a, or a model such as MI210 or 'RX 7900 XTX'"

# Maps a pattern for lower-case text to its hint. These are tried before the table of names, because
# other products share names with AMD GPUs: a GeForce GTX 780M is not a Radeon 780M.
_NON_TARGETS = {
    r"\b(sm|compute)_?\d{2,3}[af]?\b|\+ptx\b|^(kepler|maxwell|pascal|volta|turing|ampere|ada|hopper"
    r"|blackwell)$": f"that is an NVIDIA architecture; {_SPECIFY_A_TARGET}",
    r"^\d{1,2}\.\d[af]?$": (
        f"that is the compute capability of an NVIDIA architecture; {_SPECIFY_A_TARGET}"
    ),
    r"\b(nvidia|geforce|quadro|tesla|[rg]tx|gt ?\d{3,4}m?|[abhv][12]00|g[hb]200|l40s?)\b"
    r"|\b[rg]tx ?\d{2}[5-9]0|\bgtx\d{3}m": f"that is an NVIDIA GPU; {_SPECIFY_A_TARGET}",
    r"\b(intel|xeon|i[3579]-\d{4,5}[a-z]*|arc [ab]\d{3}m?)\b": (
        f"that is an Intel product; {_SPECIFY_A_TARGET}"
    ),
    r"\bhd ?[2-8]\d{3}|\br[579] m?[2-4]\d[05]x?\b|\bfirepro\b|radeon (7500|7[78]00m series)": (
        f"that GPU is too old to be recognized by name; {_RUN_DOCTOR}"
    ),
    r"(hdmi|dp) audio|audio (controller|device)|stream port|(pci|host) bridge"
    r"|root complex|navi \d\d usb": (
        "that line of lspci is not the GPU, and often shows a different chip; "
        "use the line for the VGA controller, display controller or accelerator"
    ),
    r"^(native|auto|detect|default|host|local)$": ("omit --arch to build for this machine's GPUs"),
    r"^all(-major)?$": "list each target, as in --arch gfx90a,gfx942; --fat puts them in one file",
    r"^(x86[_-]64|amd64|aarch64|arm64|cpu)$": f"that is a CPU, not a GPU; {_SPECIFY_A_TARGET}",
    r"spirv": f"hipbuild builds machine code, not SPIR-V; {_SPECIFY_A_TARGET}",
}
_ISA_NAME = re.compile(r"amdgcn-amd-amdhsa-\w*-?(gfx[\w-]*\w)")
_OVERRIDE = re.compile(r"(?:^|hsa_override_gfx_version\w*\W+)([89]|1\d)\.(\d)\.(\d\d?|[ac])\W*$")
_DRIVER_VERSION = re.compile(r"(?:gfx_target_version\W*)?(\d{1,2})0(\d)(\d\d)")
_FAMILY = re.compile(r"(gfx\d{1,3})(?:[x*]{0,2})(?:-(?:all|dgpu|igpu|dcgpu))?")
_LETTERS_LIKE_DIGITS = str.maketrans("oli", "011")


def hint_for_non_target(text: str) -> str | None:
    """Return a hint if `text` is often mistaken for an AMD GPU target, as `sm_90` is."""
    text = text.lower()
    if isa := _ISA_NAME.search(text):
        return f"that is the device's ISA name; use {isa[1]}"
    if numbers := _OVERRIDE.search(text):
        step = int(numbers[3]) if numbers[3].isdecimal() else int(numbers[3], 16)
        target = Target.from_version(int(numbers[1]), int(numbers[2]), step)
        if target.processor in processors():
            return (
                f"that is a value of HSA_OVERRIDE_GFX_VERSION; it corresponds to {describe(target)}"
            )
        return f"that version number does not match any GPU; {_SPECIFY_A_TARGET}"
    return next((hint for pattern, hint in _NON_TARGETS.items() if re.search(pattern, text)), None)


def suggest_target(text: str, bad_word: str = "") -> str:
    """Return a hint for an unrecognized target. `bad_word` is the part that was not understood."""
    if len(text) > MAX_NAME_LENGTH:
        return _SPECIFY_A_TARGET
    word = (bad_word or text).lower().partition(":")[0].strip()
    return (
        _hint_for_an_id(word)
        or _hint_for_a_name(text, bad_word)
        or f"{_SPECIFY_A_TARGET}; {_RUN_DOCTOR}"
    )


def format_candidates(processor_names: Sequence[str]) -> str:
    """Format GPU architectures as "A, B or C". If there are two, add their product names."""
    if len(processor_names) == 2:
        return _join_with_or([describe(name) for name in processor_names])
    return _join_with_or(processor_names)


def _join_with_or(labels: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))


def _hint_for_an_id(word: str) -> str | None:
    if intended := misprinted(word):
        return f"did you mean {describe(intended)}? Some versions of rocm-smi misprint it"
    if intended := _correct_spelling(word):
        return f"did you mean {intended if ':' in intended else describe(intended)}?"
    if family := _FAMILY.fullmatch(word):
        members = [name for name in _real_processors() if name.startswith(family[1])]
        if members:
            return f"that is a family; specify one of: {format_candidates(members)}"
    if word.startswith("gfx"):
        return f"no known GPU has that id; {_RUN_DOCTOR}"
    return None


def _correct_spelling(word: str) -> str | None:
    """Correct a misspelled target id without changing its number: `gxf90a` gives `gfx90a`."""
    if number := _DRIVER_VERSION.fullmatch(word):
        word = Target.from_version(*map(int, number.groups())).processor
    plain = re.sub(r"[\W_]", "", word)
    if generic := re.fullmatch(r"gfx(9|1\d)(\d?)generic", plain):
        intended = "-".join(filter(None, [f"gfx{generic[1]}", generic[2], "generic"]))
        return intended if intended in processors() else None
    parts = re.fullmatch(
        r"(?:[a-z]*[gfx][a-z]?)??([\dl][\doli]{1,3}[ac]?)[ac]?(?:all|d?[cdi]gpu)?(xnack|sramecc)?",
        plain,
    )
    intended = f"gfx{parts[1].translate(_LETTERS_LIKE_DIGITS)}" if parts else ""
    if not parts or intended not in processors():
        return None
    if parts[2] in processors()[intended].features:
        return f"{intended}:{parts[2]}{'-' if word.endswith('-') else '+'}"
    return intended


def _real_processors() -> list[str]:
    return [name for name in processors() if not Target(name).is_generic]


def _hint_for_a_name(text: str, bad_word: str) -> str | None:
    words = words_of(text)
    if bad_word in ("xnack", "sramecc"):
        return f"append it to a target id, as in gfx90a:{bad_word}+, or omit it for both modes"
    if not bad_word and any(re.match("ryzen|epyc|threadripper|athlon", word) for word in words):
        return f"that CPU has no known integrated GPU; {_RUN_DOCTOR}"
    if not bad_word and {"radeon", "instinct"} & set(words) and not re.search(r"\d{3}", text):
        return f"many GPUs report that name; {_RUN_DOCTOR}"
    with_digits = re.sub(r"(?<=\d)[ol]+", _as_digits, text.lower())
    if with_digits != text.lower() and (similar := _similar_names(with_digits)):
        return f"did you mean {_join_with_or(similar)}? You typed a letter in place of a digit"
    if similar := _similar_names(bad_word or text):
        # Show only product names, which users can compare with the GPU that they own.
        return f"did you mean {_join_with_or(similar)}? If not, {_RUN_DOCTOR}"
    return None


def _as_digits(letters: re.Match[str]) -> str:
    return letters[0].translate(_LETTERS_LIKE_DIGITS)


def _similar_names(text: str) -> list[str]:
    """Return known GPU names to suggest for the unrecognized name `text`.

    These are the products with the same series and digits. If `text` has no model number, the
    result is a similarly spelled code name.
    """
    model = re.search(r"([a-z]*) ?(\d{3,4}|(?<=mi)\d\d)", " ".join(words_of(text)))
    if not model:
        chips = {key: name.text for key, name in names().items() if key.isalpha()}
        close = difflib.get_close_matches("".join(words_of(text)), chips, n=1, cutoff=0.8)
        return [chips[key] for key in close]
    series = model[1] if model[1] in ("mi", "rx", "w", "v") else ""
    in_series = {
        name: number[0]
        for name in known_models()
        if name.lower().startswith(series) and (number := re.search(r"\d+", name))
    }
    same = [name for name, number in in_series.items() if number == model[2]]
    swapped = [name for name, number in in_series.items() if sorted(number) == sorted(model[2])]
    return same or (swapped if series == "mi" else [])
