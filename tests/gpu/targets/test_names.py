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
AMDS_NAMES = Path("/usr/share/libdrm/amdgpu.ids")


def cases(kind):
    return [(text, answer) for answer, texts in CASES[kind].items() for text in texts]


def targets_of(text):
    return " ".join(map(str, parse_targets(text)))


def ids_in(hint):
    without_examples = re.sub(r"(such as|as in) [^;]*", "", hint)
    return set(re.findall(r"gfx\w+", without_examples))


@pytest.mark.parametrize(("text", "targets"), cases("taken"))
def test_a_sure_name_is_taken(text, targets):
    assert targets_of(text) == targets


@pytest.mark.parametrize(("text", "hint"), cases("refused"))
def test_any_other_is_refused_with_a_hint(text, hint):
    with pytest.raises(InputError, match="is not a GPU target") as caught:
        parse_targets(text)
    assert hint in caught.value.hint
    assert ids_in(caught.value.hint) == ids_in(hint)


@pytest.mark.parametrize("unknown", ["gfx924", "gfx1104", "gfx1110", "gfx90b", "gfx1037"])
def test_no_target_is_guessed_for_an_id_that_the_compiler_refuses(unknown):
    assert not ids_in(suggest_target(unknown))


def test_each_name_of_the_table_can_be_typed_as_it_is_written():
    for name in names().values():
        if len(name.processors) == 1:
            assert targets_of(name.text) == name.processors[0], name


def test_each_product_that_a_message_names_is_taken():
    for processor, entry in processors().items():
        assert {targets_of(product.lower()) for product in entry.products} <= {processor}


def test_the_compiler_knows_each_processor_that_has_a_name(rocm):
    command = [rocm.clang, "--target=amdgcn-amd-amdhsa", "--print-supported-cpus"]
    listed = subprocess.run(command, capture_output=True, text=True, check=True)
    named = {processor for name in names().values() for processor in name.processors}
    assert named <= set((listed.stdout + listed.stderr).split())


@pytest.mark.heavy
def test_no_name_that_rocminfo_prints_is_taken_for_another_chip():
    need(AMDS_NAMES.exists(), "amdgpu.ids, of libdrm")
    taken = 0
    for device_id, name in re.findall(r"(?m)^(\w{4}),\s+\w\w,\s+(.*)", AMDS_NAMES.read_text()):
        try:
            targets = targets_of(name)
        except InputError:
            continue
        assert targets == processor_with_pci_id(int(device_id, 16)), name
        taken += 1
    assert taken > 100


def test_the_usual_texts_are_read_without_the_table_of_names():
    script = (
        "from hipbuild.gpu.targets import names; "
        "from hipbuild.gpu.targets.parse import parse_targets; "
        "parse_targets(['gfx90a:xnack+, gfx1100', 'MI210']); "
        "print(names._file.cache_info().currsize > 0)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
