"""Pack a wheel so that the same files always give the same bytes."""

import base64
import csv
import shutil
import stat
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path

from hipbuild.base import files
from hipbuild.builder.steps.environment import EPOCH


def names_in_tree(tree: Path) -> list[str]:
    """Return the sorted paths of the files in `tree`, relative to it."""
    return sorted(str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file())


def pack_wheel(tree: Path, dist_info: str, wheel: Path) -> None:
    """Pack `tree` as a wheel, with a new RECORD."""
    record = f"{dist_info}/RECORD"
    # A signature over the old RECORD would be wrong for the new one.
    stale = {record, f"{record}.jws", f"{record}.p7s"}
    names = [name for name in names_in_tree(tree) if name not in stale]
    names.sort(key=lambda name: name.startswith(f"{dist_info}/"))
    _write_record(tree, names, record)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in (*names, record):
            status = (tree / name).stat()
            member = zipfile.ZipInfo(name, time.gmtime(EPOCH)[:6])
            member.compress_type = zipfile.ZIP_DEFLATED
            mode = 0o755 if status.st_mode & 0o100 else 0o644
            member.external_attr = (stat.S_IFREG | mode) << 16
            member.file_size = status.st_size
            with (tree / name).open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, files.CHUNK)


def _write_record(tree: Path, names: Iterable[str], record: str) -> None:
    rows = []
    for name in names:
        digest = base64.urlsafe_b64encode(files.hash_of(tree / name, "sha256")).decode()
        rows.append((name, f"sha256={digest.rstrip('=')}", (tree / name).stat().st_size))
    with (tree / record).open("w", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([*rows, (record, "", "")])
