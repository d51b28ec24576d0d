"""Small projects with the habits of real ones. They leave out HIP's headers, which are slow."""

from pathlib import Path

from support.compiled import PRELUDE

KERNEL = f"{PRELUDE}__global__ void twice(float* y) {{ *y *= 2; }}\n"
PROGRAM = f"{KERNEL}int main() {{ twice<<<1, 64>>>(nullptr); }}\n"
TOP = 'schema = 1\nname = "tiny"\nkind = "binary"\nversion = "1.0"\n'
CMAKE = "cmake_minimum_required(VERSION 3.21)\nproject(tiny LANGUAGES {})\n"
WITHOUT_HIP = 'make = {}\nbinary.files = { share = ["out"] }\nverify.device-code = "none"\n'


def write(files, folder="."):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def recipe(text, source='path = "src"'):
    write({"tiny.toml": f"{TOP}source = {{ {source} }}\n{text}\n"})
    return "tiny.toml"


def makefile(*commands, head=""):
    return head + "all:\n" + "".join(f"\t{command}\n" for command in commands)


def with_make(*commands, head="", files=(), more=""):
    write({"main.hip": PROGRAM, "Makefile": makefile(*commands, head=head), **dict(files)}, "src")
    steps = 'make.variables.ARCH = "{targets}"\nbinary.files.bin = ["tiny*"]\n'
    return recipe(f'{steps}verify.device-code = ["bin/*"]\n{more}')


def with_cmake(text, languages="CXX HIP", files=(), more="cmake = {}"):
    text = f"{CMAKE.format(languages)}{text}\ninstall(TARGETS tiny)\n"
    write({"main.hip": PROGRAM, "CMakeLists.txt": text, **dict(files)}, "src")
    return recipe(f'verify.device-code = ["bin/*"]\n{more}')
