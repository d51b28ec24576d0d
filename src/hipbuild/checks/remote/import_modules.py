"""Import modules of an unpacked wheel in turn, and stop at the first that fails.

It prints each name before the import, and a line of JSON after an exception. After a crash, the
file that the second argument names has the stack.
"""

import faulthandler
import importlib
import json
import os
import re
import site
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

MARK = "hipbuild-import:"


class _Misses:
    """The last of the finders, which is asked only for what no other has found."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        self.names.add(name)


def _say(**fields: object) -> None:
    os.write(1, f"\n{MARK}{json.dumps(fields)}\n".encode())


def _chain_of(last: BaseException) -> "Iterator[BaseException]":
    error: BaseException | None = last
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _report(error: BaseException, misses: _Misses) -> None:
    chain = list(_chain_of(error))
    text = "\n".join(map(str, chain))
    frames = [frame for each in chain for frame in traceback.extract_tb(each.__traceback__)]
    # C code and packages often say in words of their own that something is not installed.
    missing = [e.name for e in chain if isinstance(e, ModuleNotFoundError) and e.name] + sorted(
        name
        for name in misses.names
        if "." not in name and re.search(rf"(?i)(?<![\w./]){re.escape(name)}\b", text)
    )
    files = [frame.filename for frame in frames if frame.name == "<module>"]
    files += [e.path for e in chain if isinstance(e, ImportError) and e.path]
    files += [str(e.filename) for e in chain if isinstance(e, OSError) and e.filename]
    _say(
        error=f"{type(error).__name__}: {error}",
        messages=text,
        is_mistake=isinstance(error, (NameError, SyntaxError)),
        missing=missing,
        files=files,
    )


def _main(root: str, stack_file: str, *names: str) -> None:
    faulthandler.enable(os.open(stack_file, os.O_WRONLY | os.O_CREAT))
    sys.path[0] = root
    site.addsitedir(root)
    misses = _Misses()
    sys.meta_path.append(misses)
    for name in names:
        _say(module=name)
        try:
            file = getattr(importlib.import_module(name), "__file__", None)
            is_outside = file and not Path(file).resolve().is_relative_to(Path(root).resolve())
            if is_outside and name != "torch":
                raise ImportError("an installed module of that name hides it", path=file)
        except BaseException as error:  # noqa: BLE001
            traceback.print_exc()
            _report(error, misses)
            sys.stderr.flush()
            os._exit(1)
    _say(done=True)
    os._exit(0)  # How ROCm shuts down with no GPU says nothing about the modules.


if __name__ == "__main__":
    _main(*sys.argv[1:])
