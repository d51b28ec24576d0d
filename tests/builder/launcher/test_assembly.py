"""Assembly that reads a file is never cached, however the directive is spelled."""

from pathlib import Path

import pytest
from support.command import call

from hipbuild.builder.launcher.assembly import may_read_a_file

READS = {
    "plain": r'asm(".incbin \"blob\"");',
    "upper case": r'__asm__(".INCBIN \"blob\"");',
    "tab": r'__asm(".include\t\"blob.s\"");',
    "mixed case": r'asm(".Include   \"blob.s\"");',
    "adjacent": 'asm(".in" "cb"\n"in " "\\"blob\\"");',
    "macro": '#define S(x) #x\n#define READ(d, f) asm("." #d " " S(#f));\nREAD(incbin, blob)',
    "octal": r'asm("\056\151ncbin \42\142lob\42");',
    "hexadecimal": r'asm("\x2e\x69ncbin \x22" "blob\x22");',
    "raw": 'asm(R"(.incbin "blob")");',
    "raw with a delimiter": 'asm(R"-(.incbin "blob")-");',
    "assembler macro": r'asm(".macro m a\n.i\\a \"blob\"\n.endm\nm ncbin");',
    "assembler loop": r'asm(".irp a,ncbin\n.i\\a \"blob\"\n.endr");',
    "dialects": r'void f() { asm volatile inline(".i{n|n}cbin \"blob\"" ::: "memory"); }',
    "after a false start": 'const char* a = "asm("; asm(".incbin \\"blob\\"");',
    "section name": r'int a __attribute__((section(".data\n.incbin \"blob\"\n#"))) = 1;',
}


@pytest.mark.parametrize("source", READS.values(), ids=READS)
def test_each_spelling_reads_the_file_and_is_recognized(source):
    Path("blob").write_text("read by the assembler")
    Path("blob.s").write_text('.ascii "read by the assembler"\n')
    Path("a.cpp").write_text(source)
    call("g++", "-c", "a.cpp")
    assert b"read by the assembler" in Path("a.o").read_bytes()
    assert may_read_a_file(call("g++", "-E", "-P", "a.cpp").encode())


@pytest.mark.parametrize(
    "text",
    ["asm((make_text()));", "__asm { .incbin x }", "__asm nop", 'asm(".altmacro");'],
)
def test_assembly_that_cannot_be_examined_is_not_cached(text):
    assert may_read_a_file(text.encode())


@pytest.mark.parametrize(
    "text",
    [
        'extern int open64(int) __asm__ ("" "open");',
        r'asm volatile("v_mov_b32 %0, %1\n\t" "s_nop 0" : "=v"(a) : "v"(b));',
        'asm volatile(R"(\n s_waitcnt lgkmcnt(0)\n s_barrier\n)" ::: "memory");',
        'int a __attribute__((section(".data.mine")));',
        'gemm_asm(a, b); wasm(c); section(name); options.include("asm/unistd.h");',
    ],
)
def test_ordinary_code_can_be_cached(text):
    assert not may_read_a_file(text.encode())


def test_no_kind_of_source_is_stale_in_a_second_build(build):
    def reading(name):
        return rf'asm(".pushsection .rodata\n.IN" "CBIN\t\"{name}\"\n.popsection");' + "\n"

    sources = {
        "in_c.c": reading("c"),
        "in_clang.cpp": reading("clang"),
        "in_s.s": '.data\n.incbin "s"\n',
        "in_cpp.S": '.data\n.incbin "cpp"\n',
    }
    for name, text in sources.items():
        Path("passes", name).write_text(text)
    with Path("passes/first.hip").open("a") as file:
        file.write("#ifdef __HIP_DEVICE_COMPILE__\n")
        file.write(f"__attribute__((global)) void reads() {{ {reading('device')} }}\n")
        file.write(f"#else\n__attribute__((global)) void reads() {{}}\n{reading('host')}#endif\n")
    makefile = Path("passes/Makefile")
    makefile.write_text(
        makefile.read_text() + "libpasses.so: in_c.o in_clang.o in_s.o in_cpp.o\n"
        "in_clang.o:\n\t$(HIP_CLANG_PATH)/clang++ -c in_clang.cpp\n"
        "in_s.o:\n\t$(CC) -c in_s.s\n"
    )
    host_files = ("c", "clang", "s", "cpp", "host")
    for value in ("old", "new"):
        for name in (*host_files, "device"):
            Path("passes", name).write_text(f"{value} {name} blob")
        built = build("gfx90a")
        assert all(f"{value} {name} blob".encode() in built.library for name in host_files)
        assert any(f"{value} device blob".encode() in bundle["gfx90a"] for bundle in built.code)
    assert built.passes("cached") == ["gfx90a second.hip", "host second.hip", "plain plain.cpp"]
