"""Find the GPUs in a text as a tool or a shop prints it, among words that mean nothing here.

Such a text often names its GPU more than once, as "Navi 31 [Radeon RX 7900 XT]" does. It is taken
only if its names agree, and if no word that is passed over might have been meant as a GPU.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.hints import (
    LONGEST_NAME,
    candidates,
    hint_for_another_thing,
    suggest_target,
)
from hipbuild.gpu.targets.ids import parse_id
from hipbuild.gpu.targets.names import Kind, Name, names, words_of
from hipbuild.gpu.targets.target import Target

# A brand or a label shows that a text is not just a list of targets.
_DESCRIPTION = re.compile(r"\b(amd|radeon|instinct|ryzen|rx)(?![a-z])|:\s|=", re.IGNORECASE)
# Mesa appends a chip's revision, as in GFX1103_R1.
_ID = re.compile(r"\b(gfx\d[\w:+*-]*?)(?:_r\d)?(?=:?(?![\w:+*-]))")
_BRAND_WORDS = {"amd", "ati", "inc", "radeon", "instinct", "ai", "pro", "graphics", "gpu", "and"}
_LIKE_A_GPU = re.compile(
    r"(mi|navi) ?\d+[a-z]?|rx ?\d{3,4}[a-z]{0,3}|wx? ?\d{4}[a-z]{0,3}|radeon \d{3,4}[a-z]?"
    r"|v[3-9]\d0|r9\d00|\d{4} ?(xtx?|gre|m|s)|[6-9]\d0m|\w*(gfx|gxf|fgx) ?\d\w{2,4}|xnack|sramecc"
)
_LIKE_A_TARGETS_NUMBER = re.compile(r"\d{3,4}|90[ac]")
_MODEL_SUFFIXES = {"xt", "xtx", "gre", "m", "s"}
_LINES = ("mi", "navi", "rx")
_MOST_WORDS_IN_A_NAME = 5


@dataclass(frozen=True)
class _Phrase:
    """What stands between two commas."""

    text: str
    mentions: list[Target | Name]
    other_words: list[str]

    @property
    def targets(self) -> list[Target]:
        """The targets that it names beyond doubt."""
        sure = (
            each if isinstance(each, Target) else Target(each.processors[0])
            for each in self.mentions
            if isinstance(each, Target) or len(each.processors) == 1
        )
        return list(dict.fromkeys(sure))


def targets_described_in(text: str) -> list[Target]:
    """Return the targets of the GPUs that a text names. Raise unless each of them is sure."""
    # In a description, a comma before a space is punctuation, as in "Micro Devices, Inc.".
    is_description = bool(_DESCRIPTION.search(text))
    entries = re.split(r"[;\n]|,(?!\s)" if is_description else r"[;\n,]", text)
    return [
        target
        for entry in filter(None, map(str.strip, entries))
        for target in _targets_of(entry, is_description)
    ]


def _targets_of(entry: str, is_description: bool) -> list[Target]:
    if len(entry) > LONGEST_NAME:
        raise _not_a_target(entry)
    phrases = [_read(text.strip(), is_description) for text in entry.split(",")]
    targets = [target for phrase in phrases for target in phrase.targets]
    unsure = [name for phrase in phrases for name in _unsettled_names(phrase, targets)]
    if not unsure:
        if not targets:
            raise _not_a_target(entry)
        return targets
    shared = set.intersection(*(set(name.processors) for name in unsure))
    if len(shared) == 1:
        return [*targets, Target(shared.pop())]
    name = min(unsure, key=lambda each: len(each.processors))
    reason = "is a family" if name.kind == "family" else "is the name of several chips"
    hint = f"{name.text} {reason}; name your GPU: {candidates(name.processors)}"
    raise InputError("bad-target", f"{entry} is not a GPU target", hint=hint)


def _unsettled_names(phrase: _Phrase, entrys_targets: Sequence[Target]) -> Iterator[Name]:
    """Yield the names of several chips that no sure name beside them narrows down."""
    for name in phrase.mentions:
        if isinstance(name, Name):
            # A family describes the GPU of any phrase, but a model may be a second GPU.
            beside = entrys_targets if name.kind == "family" else phrase.targets
            if not any(target.processor in name.processors for target in beside):
                yield name


def _read(text: str, is_description: bool) -> _Phrase:
    if hint := hint_for_another_thing(text):
        raise InputError("bad-target", f"{text} is not a GPU target", hint=hint)
    found = list(_mentions_and_words(text))
    others = [each for each in found if isinstance(each, str) and each not in _BRAND_WORDS]
    mentions = [each for each in found if not isinstance(each, str)]
    if others:
        mentions = _without(mentions, "number", "trademark")
    phrase = _Phrase(text, _without(mentions, "trademark") or mentions, others)
    _refuse_unknown_gpus(text, found)
    if others or "[" in text:
        _refuse_doubtful_words(phrase, is_description)
    return phrase


def _without(mentions: Sequence[Target | Name], *kinds: Kind) -> list[Target | Name]:
    return [each for each in mentions if isinstance(each, Target) or each.kind not in kinds]


def _mentions_and_words(text: str) -> Iterator[Target | Name | str]:
    """Yield each id, each name and each other word of a text, in their order."""
    for place, part in enumerate(_ID.split(text.lower())):
        if place % 2 == 0:
            yield from _names_and_words(words_of(part))
        elif target := parse_id(part):
            yield target
        else:
            raise _not_a_target(part)


def _names_and_words(words: Sequence[str]) -> Iterator[Name | str]:
    line = ""
    while words:
        # A number right after a name is of the same line, as in "Navi 31/32" and "MI100/210".
        match = _longest_name(words, line) or _longest_name(words)
        name, length = match or (None, 1)
        yield name or words[0]
        line = next((each for each in _LINES if name and name.text.lower().startswith(each)), "")
        words = words[length:]


def _longest_name(words: Sequence[str], line: str = "") -> tuple[Name, int] | None:
    """Return the name that the words start with, and how many of them it takes."""
    # The longest first, since the RX 6800 M is another chip than the RX 6800.
    for length in range(min(_MOST_WORDS_IN_A_NAME, len(words)), 0, -1):
        if name := names().get(line + "".join(words[:length])):
            return name, length
    return None


def _refuse_unknown_gpus(text: str, found: Sequence[Target | Name | str]) -> None:
    """Raise at a word that looks like a GPU, so that a slip in a list does not lose a target."""
    for before, word in zip(["", *found], found, strict=False):
        if not isinstance(word, str):
            continue
        if isinstance(before, Name) and before.kind == "model" and word in _MODEL_SUFFIXES:
            raise _not_a_target(text, about=f"{before.text} {word}")
        if isinstance(before, str) and _LIKE_A_GPU.fullmatch(f"{before} {word}"):
            raise _not_a_target(text, about=f"{before} {word}")
        if _LIKE_A_GPU.fullmatch(word):
            has_ids = any(isinstance(each, Target) for each in found)
            raise _not_a_target(word if has_ids else text, about=word)


def _refuse_doubtful_words(phrase: _Phrase, is_description: bool) -> None:
    ids = [each for each in phrase.mentions if isinstance(each, Target)]
    if phrase.other_words and not is_description:
        numbers = list(filter(_LIKE_A_TARGETS_NUMBER.fullmatch, phrase.other_words))
        if phrase.mentions and (numbers or len(ids) == len(phrase.mentions)):
            raise _not_a_target((numbers or phrase.other_words)[0])
    if featured := [target for target in ids if target.features]:
        hint = f"give {featured[0].processor}, whose code runs whatever features the device has"
        raise InputError("bad-target", f"{phrase.text} is not a GPU target", hint=hint)
    if len(phrase.targets) > 1:
        named = candidates([target.processor for target in phrase.targets])
        hint = f"it names several GPUs; give one, or a list with commas: {named}"
        raise InputError("bad-target", f"{phrase.text} is not a GPU target", hint=hint)


def _not_a_target(text: str, *, about: str = "") -> InputError:
    hint = suggest_target(text, about)
    if text.lower() in ("rx", "radeon", "ryzen", "instinct", "amd"):
        hint = f"put a name with spaces in quotes, as in --arch 'RX 7900 XTX'; or {hint}"
    return InputError("bad-target", f"{text} is not a GPU target", hint=hint)
