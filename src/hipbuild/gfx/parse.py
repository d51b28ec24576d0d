"""Targets as people type them: ids and product names, in any case and with any separator."""

import difflib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from hipbuild.base.errors import InputError
from hipbuild.gfx.catalog import describe, processors
from hipbuild.gfx.target import Target

_PROCESSOR = re.compile(r"gfx([6-9]|1\d)(\d[0-9a-f](-strict)?|(-\d)?-generic)", re.ASCII)
_FEATURE = re.compile(r"(sramecc|xnack)([+-])")
_BRAND_WORDS = re.compile(r"\((tm|r)\)|[™®]|\b(amd|radeon|instinct|ai|pro|graphics)\b")


def parse_targets(texts: str | Iterable[str]) -> tuple[Target, ...]:
    """Return the distinct targets in one text or several, in the order given."""
    found = [
        target
        for text in ([texts] if isinstance(texts, str) else texts)
        for phrase in re.split(r"[,;]", text)
        for target in _parse_phrase(phrase)
    ]
    return tuple(dict.fromkeys(found))


def check_can_share_a_file(targets: Sequence[Target]) -> None:
    """Raise if two targets of one processor do not name the same features."""
    for first, second in itertools.combinations(targets, 2):
        same_features = dict(first.features).keys() == dict(second.features).keys()
        if first.processor == second.processor and not same_features:
            raise InputError(
                "bad-target",
                f"{first} and {second} cannot be in one artifact",
                hint="set the same features on both, or build without --fat",
            )


def _parse_phrase(phrase: str) -> Iterator[Target]:
    words = _BRAND_WORDS.sub(" ", phrase.lower()).split()
    if phrase.strip() and not words:
        raise _not_a_target(phrase.strip())
    while words:
        # The longest product name first: "RX 7900 XT" is not "RX 7900" and then "XT".
        for length in range(len(words), 0, -1):
            if product := _products().get(_product_key(" ".join(words[:length]))):
                yield Target(product[1])
                break
        else:
            length = 1
            if "gfx" not in phrase.lower():  # Then it is a product's name, which has spaces.
                raise _not_a_target(phrase.strip())
            yield _parse_id(words[0])
        words = words[length:]


def _parse_id(word: str) -> Target:
    processor, *suffixes = re.sub(r"_(sramecc|xnack)-o(n|ff)", _feature_suffix, word).split(":")
    if not _PROCESSOR.fullmatch(processor):
        raise _not_a_target(word)
    known = processors().get(processor)
    allowed = known.features if known else ("sramecc", "xnack")
    features: dict[str, bool] = {}
    for suffix in suffixes:
        feature = _FEATURE.fullmatch(suffix)
        if not feature or feature[1] not in allowed or feature[1] in features:
            spellings = " and ".join(f":{name}+ or :{name}-" for name in allowed)
            raise InputError(
                "bad-target",
                f"{word} is not a GPU target: {processor} cannot take :{suffix} here",
                hint=f"write {processor}" + (f", which may take {spellings}" if allowed else ""),
            )
        features[feature[1]] = feature[2] == "+"
    return Target(processor, tuple(sorted(features.items())))


def _feature_suffix(folder_spelling: re.Match[str]) -> str:
    return f":{folder_spelling[1]}{'+' if folder_spelling[2] == 'n' else '-'}"


def _product_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", _BRAND_WORDS.sub("", name.lower())).removeprefix("rx")


@functools.cache
def _products() -> dict[str, tuple[str, str]]:
    """Return each product's name and processor, by its key."""
    return {
        _product_key(product): (product, processor)
        for processor, entry in processors().items()
        for product in entry.products
    }


def _not_a_target(text: str) -> InputError:
    return InputError("bad-target", f"{text} is not a GPU target", hint=suggest_target(text))


def misprinted(word: str) -> str | None:
    """Return the processor that rocm-smi means by a misprint, such as gfx90a for gfx9010."""
    parts = re.fullmatch(r"(gfx\d{2,3})(\d\d)", word)
    meant = f"{parts[1]}{int(parts[2]):x}" if parts else None
    return meant if meant in processors() else None


def suggest_target(text: str) -> str:
    """Return a hint for a text that names no known target."""
    word = text.lower().partition(":")[0]
    if f"gfx{word}" in processors():
        return f"did you mean {describe(f'gfx{word}')}?"
    if family := re.fullmatch(r"(gfx\d{2,3})(x(-\w+)?)?", word):
        members = [name for name in processors() if re.fullmatch(f"{family[1]}.", name)]
        if members:
            return f"that is a family; name your GPU: {', '.join(members)}"
    if meant := misprinted(word):
        return f"did you mean {describe(meant)}? Some versions of rocm-smi misprint it"
    choices = {name: describe(name) for name in processors()}
    choices |= {key: f"{name} ({processor})" for key, (name, processor) in _products().items()}
    key = _product_key(word)
    swapped = [name for name in choices if sorted(name) == sorted(key)]
    if close := difflib.get_close_matches(key, swapped or list(choices), n=1, cutoff=0.7):
        return f"did you mean {choices[close[0]]}?"
    return "give a target id such as gfx90a, or the product's name, such as MI210 or 'RX 7900 XTX'"
