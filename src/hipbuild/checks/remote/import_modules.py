"""Import modules from an unpacked wheel in order, stopping at the first failure.

Usage: import_modules.py ROOT STACK_FILE MODULE...

A line of JSON is printed before each import, and after an exception. After a crash, STACK_FILE
contains the Python stack.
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

MARKER = "hipbuild-import:"


class _MissRecorder:
    """Records modules that were not found. It goes last in `sys.meta_path`."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        self.names.add(name)


def _print_status(**fields: object) -> None:
    os.write(1, f"\n{MARKER}{json.dumps(fields)}\n".encode())


def _exception_chain(last: BaseException) -> "Iterator[BaseException]":
    error: BaseException | None = last
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _report(error: BaseException, misses: _MissRecorder) -> None:
    chain = list(_exception_chain(error))
    text = "\n".join(map(str, chain))
    frames = [frame for link in chain for frame in traceback.extract_tb(link.__traceback__)]
    # C code and packages often replace ModuleNotFoundError with a message of their own.
    missing = [e.name for e in chain if isinstance(e, ModuleNotFoundError) and e.name] + sorted(
        name
        for name in misses.names
        if "." not in name and re.search(rf"(?i)(?<![\w./]){re.escape(name)}\b", text)
    )
    files = [frame.filename for frame in frames if frame.name == "<module>"]
    files += [e.path for e in chain if isinstance(e, ImportError) and e.path]
    files += [str(e.filename) for e in chain if isinstance(e, OSError) and e.filename]
    _print_status(
        error=f"{type(error).__name__}: {error}",
        messages=text,
        is_code_error=isinstance(error, (NameError, SyntaxError)),
        missing=missing,
        files=files,
    )


def _main(root: str, stack_file: str, *names: str) -> None:
    faulthandler.enable(os.open(stack_file, os.O_WRONLY | os.O_CREAT))
    sys.path[0] = root
    site.addsitedir(root)
    misses = _MissRecorder()
    sys.meta_path.append(misses)
    for name in names:
        _print_status(module=name)
        try:
            file = getattr(importlib.import_module(name), "__file__", None)
            is_outside = file and not Path(file).resolve().is_relative_to(Path(root).resolve())
            if is_outside and name != "torch":
                raise ImportError("shadowed by an installed module of the same name", path=file)
        except BaseException as error:  # noqa: BLE001
            traceback.print_exc()
            _report(error, misses)
            sys.stderr.flush()
            os._exit(1)
    _print_status(done=True)
    os._exit(0)  # Skip ROCm's shutdown: without a GPU, it says nothing about the modules.


if __name__ == "__main__":
    _main(*sys.argv[1:])
