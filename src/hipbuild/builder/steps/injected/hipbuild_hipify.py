"""Make torch's hipify process the included files that it would leave behind.

hipify copies `cuda/` to `hip/`, but only the files that have one of a few suffixes and that are
included with exactly the spelling `#include "name"`. The copies then cannot find the others.
"""

import functools
import inspect
import json
import re
import shutil
from pathlib import Path
from types import ModuleType
from typing import Any

# A library that supports both vendors may have a branch for nvcc that demands a CUDA version, and
# then one for HIP. hipify sends HIP into the first, where it stops at the #error.
_SHADOWED_HIP_BRANCH = re.compile(
    rb"(#[ \t]*(?:el)?if[^\n]*)__HIPCC__"
    rb"(?=(?:(?!__HIP).)*?TORCH_HIP_VERSION[ \t]*<[^\n]*\s*#[ \t]*error"
    rb"(?:(?!__HIP).)*?#[ \t]*elif[^\n]*__HIP)",
    re.DOTALL,
)
# As in `#include HEADER`.
_COMPUTED_INCLUDE = re.compile(rb"#[ \t]*include[ \t]+\w")


def patch(module: ModuleType) -> None:
    """Patch `torch.utils.hipify.hipify_python`."""
    names = vars(module)
    wanted = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    original, hip_path_of = names["hipify"], names.get("get_hip_file_path")

    @functools.wraps(original)
    def hipify(*positional: Any, **named: Any) -> Any:
        call = inspect.signature(original).bind(*positional, **named)
        call.apply_defaults()
        for name in {"extensions", "header_extensions"}.intersection(call.arguments):
            call.arguments[name] = (*call.arguments[name], *wanted)
        if root := call.arguments.get("output_directory"):
            names["get_hip_file_path"] = functools.partial(_distinct_path, hip_path_of, root)
        results = original(*call.args, **call.kwargs)
        for source, result in (results or {}).items():
            if copy := getattr(result, "hipified_path", None):
                _copy_neighbors(Path(source), Path(copy))
                _undo_mistakes(Path(source), Path(copy))
        return results

    names["hipify"] = hipify
    # hipify follows `#include "any"`. For the wanted names, it now follows `# include"name"` too.
    is_wanted = rf'(?=.(?:[^">\n]*/)?(?:{"|".join(map(re.escape, wanted))})[">])'
    directive = rf"#(?:include |[ \t]*include[ \t]*{is_wanted})"
    names["RE_QUOTE_HEADER"] = re.compile(rf'{directive}"([^"]+)"')
    names["RE_ANGLE_HEADER"] = re.compile(rf"{directive}<([^>]+)>")
    # hipify stops at a file that is not UTF-8, as one with an author's name in Latin-1 is not.
    names["open"] = functools.partial(open, errors="surrogateescape")


def _distinct_path(hip_path_of: Any, root: str, source: str, *rest: Any, **named: Any) -> str:
    """Return the path of a source's copy, such that no two sources get the same object file.

    hipify gives both `op.cpp` and `op_cuda.cu` the name `op_hip`. The first becomes `op_host_hip`.
    """
    copy: str = hip_path_of(source, *rest, **named)
    path = Path(root, source)
    suffixes = (".c", ".cc", ".cpp", ".cxx")
    rivals = (path.with_name(f"{path.stem}_cuda{suffix}") for suffix in (".cu", *suffixes))
    is_suffixed = Path(copy).stem == f"{path.stem}_hip"
    if path.suffix in suffixes and is_suffixed and any(rival.exists() for rival in rivals):
        return str(Path(copy).with_name(f"{path.stem}_host_hip{path.suffix}"))
    return copy


def _undo_mistakes(source: Path, copy: Path) -> None:
    original = source.read_bytes()
    repaired = text = copy.read_bytes()
    # hipify adds this to any text with a kernel, even a fragment that is included in a namespace.
    if source.suffix != ".hip" and not re.search(rb"(cuda|hip)_runtime|<cuda\.h", original):
        repaired = repaired.removeprefix(b'#include "hip/hip_runtime.h"\n')
    if b"__CUDACC__" in original and b"CUDA_VERSION" in original:
        repaired = _SHADOWED_HIP_BRANCH.sub(rb"\1__CUDACC__", repaired)
    if repaired != text:
        copy.write_bytes(repaired)


def _copy_neighbors(source: Path, copy: Path) -> None:
    """If `source` has an `#include MACRO`, copy the files beside it to the directory of `copy`.

    `copy` is hipify's output for `source`. hipify cannot tell which file such a line includes.
    """
    if source.parent == copy.parent or not _COMPUTED_INCLUDE.search(source.read_bytes()):
        return
    for file in sorted(source.parent.rglob("*")):
        twin = copy.parent / file.relative_to(source.parent)
        # A setup.py that globs for sources must not find them twice.
        is_source = file.suffix in (".cu", ".c", ".cc", ".cpp", ".py")
        if file.is_file() and not (is_source or twin.exists()):
            twin.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, twin)
