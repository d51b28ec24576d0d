import pytest

from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.parse import check_can_share_a_file, parse_targets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GFX90A", "gfx90a"),
        ("gfx90a,gfx942;gfx1100 gfx1201", "gfx90a gfx942 gfx1100 gfx1201"),
        (" gfx90a ,, gfx90a; MI250X\n", "gfx90a"),
        ("gfx90a:XNACK+:sramecc-", "gfx90a:sramecc-:xnack+"),
        ("gfx90a_xnack-on", "gfx90a:xnack+"),
        ("gfx11-generic gfx10-3-generic", "gfx11-generic gfx10-3-generic"),
        ("gfx9-4-generic:xnack-", "gfx9-4-generic:xnack-"),
        ("gfx1170", "gfx1170"),
        ("gfx1250-strict", "gfx1250-strict"),
        ("mi210", "gfx90a"),
        ("MI 300X", "gfx942"),
        ("mi-100", "gfx908"),
        ("RX 6700 XT", "gfx1031"),
        ("rx6700xt", "gfx1031"),
        ("RX 7900 XTX MI210 gfx1030", "gfx1100 gfx90a gfx1030"),
        ("AMD Radeon\N{TRADE MARK SIGN} RX\N{NO-BREAK SPACE}7800 XT", "gfx1101"),
        ("AMD Instinct MI355X; Radeon PRO W7900", "gfx950 gfx1100"),
        ("Radeon VII", "gfx906"),
        ("Radeon AI PRO R9700", "gfx1201"),
    ],
)
def test_common_spellings_of_targets_are_accepted(text, expected):
    assert [str(target) for target in parse_targets([text])] == expected.split()


def test_the_error_points_to_the_invalid_word_in_a_list():
    with pytest.raises(InputError, match=r"^gxf942 is not"):
        parse_targets(["gfx90a gxf942"])


def test_targets_in_one_file_must_specify_the_same_features():
    check_can_share_a_file(parse_targets(["gfx90a:xnack+ gfx90a:xnack- gfx942"]))
    with pytest.raises(InputError, match="cannot be in one artifact"):
        check_can_share_a_file(parse_targets(["gfx90a gfx90a:xnack+"]))


def test_directory_names_spell_out_features():
    (target,) = parse_targets(["gfx90a:xnack+:sramecc-"])
    assert target.directory_name == "gfx90a_sramecc-off_xnack-on"
