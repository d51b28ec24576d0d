import pytest

from hipbuild.rocm.explain.explanation import explain_text

NOISE = """\
-- Performing Test HAS_ERROR_H - Failed
[1/9] clang++ -Werror=format -c error.cpp
a.cpp:3:1: warning: unused: error: is only a word here
    3 | puts("oops: error: x");
"""


def first_error(text):
    return explain_text(text).excerpt


@pytest.mark.parametrize(
    "error",
    [
        "k.hip:1:2: error: no such thing\n    1 | thing\n      | ^",
        "k.hip:1:10: fatal error: 'x.h' file not found",
        "CMake Error at CMakeLists.txt:4 (find_package):\n  No hipblas.",
        "k.cpp:(.text+0x5): undefined reference to `f'",
        "/usr/bin/ld: cannot find -lhipblas",
        "/usr/bin/ld: LLVMgold.so: error loading plugin",
        "/bin/sh: 1: hipify-perl: not found",
        "ModuleNotFoundError: No module named 'torch'",
    ],
)
def test_the_first_error_is_shown_without_its_consequences(error):
    assert first_error(f"{NOISE}{error}\nninja: build stopped\nerror: a consequence\n") == error


def test_colors_are_removed():
    assert first_error("\x1b[1mk.hip:1:2: \x1b[31merror: \x1b[0mbad\n") == "k.hip:1:2: error: bad"


def test_a_log_without_an_error_shows_its_end():
    assert first_error("".join(f"line {n}\n" for n in range(99))).endswith("line 97\nline 98")


def test_a_line_that_only_says_that_another_program_failed_is_the_last_choice():
    wrapper = "  error: subprocess-exited-with-error\n"
    assert (
        first_error(f"{wrapper}      ValueError: bad\n      [end of output]\n") == "ValueError: bad"
    )
    assert explain_text(f"ok\n{wrapper}").error_line == 2
