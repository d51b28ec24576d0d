import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.needs import need

from hipbuild.base.errors import InputError
from hipbuild.base.toml import parse_toml
from hipbuild.gpu.targets.catalog import processors
from hipbuild.gpu.targets.hints import suggest_target
from hipbuild.gpu.targets.names import names, processor_with_pci_id
from hipbuild.gpu.targets.parse import parse_targets

CASES = parse_toml(Path(__file__).with_name("names.toml").read_text(encoding="utf-8"))
AMDGPU_IDS = Path("/usr/share/libdrm/amdgpu.ids")


def cases(kind):
    return [(text, expected) for expected, texts in CASES[kind].items() for text in texts]


def targets_of(text):
    return " ".join(map(str, parse_targets(text)))


def ids_in(hint):
    without_examples = re.sub(r"(such as|as in) [^;]*", "", hint)
    return set(re.findall(r"gfx\w+", without_examples))


@pytest.mark.parametrize(("text", "targets"), cases("accepted"))
def test_unambiguous_names_are_accepted(text, targets):
    assert targets_of(text) == targets


@pytest.mark.parametrize(("text", "hint"), cases("rejected"))
def test_other_text_is_rejected_with_a_hint(text, hint):
    with pytest.raises(InputError, match="is not a GPU target") as caught:
        parse_targets(text)
    assert hint in caught.value.hint
    assert ids_in(caught.value.hint) == ids_in(hint)


@pytest.mark.parametrize("unknown", ["gfx924", "gfx1104", "gfx1110", "gfx90b", "gfx1037"])
def test_no_target_is_guessed_for_an_unknown_id(unknown):
    assert not ids_in(suggest_target(unknown))


def test_every_unambiguous_name_in_the_table_is_accepted():
    for name in names().values():
        if len(name.processors) == 1:
            assert targets_of(name.text) == name.processors[0], name


def test_every_product_shown_in_messages_is_accepted():
    for processor, entry in processors().items():
        assert {targets_of(product.lower()) for product in entry.products} <= {processor}


def test_the_compiler_knows_each_processor_that_has_a_name(rocm):
    command = [rocm.clang, "--target=amdgcn-amd-amdhsa", "--print-supported-cpus"]
    listed = subprocess.run(command, capture_output=True, text=True, check=True)
    named = {processor for name in names().values() for processor in name.processors}
    assert named <= set((listed.stdout + listed.stderr).split())


@pytest.mark.heavy
def test_no_name_that_rocminfo_prints_maps_to_the_wrong_chip():
    need(AMDGPU_IDS.exists(), "amdgpu.ids, of libdrm")
    accepted = 0
    for device_id, name in re.findall(r"(?m)^(\w{4}),\s+\w\w,\s+(.*)", AMDGPU_IDS.read_text()):
        try:
            targets = targets_of(name)
        except InputError:
            continue
        assert targets == processor_with_pci_id(int(device_id, 16)), name
        accepted += 1
    assert accepted > 100


def test_common_values_are_parsed_without_loading_the_name_table():
    script = (
        "from hipbuild.gpu.targets import names; "
        "from hipbuild.gpu.targets.parse import parse_targets; "
        "parse_targets(['gfx90a:xnack+, gfx1100', 'MI210']); "
        "print(names._file.cache_info().currsize > 0)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
