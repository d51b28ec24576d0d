"""Pack a wheel so that the same files always give the same bytes."""

import base64
import csv
import io
import shutil
import stat
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path

from hipbuild.base import files
from hipbuild.steps.environment import EPOCH


def names_in_tree(tree: Path) -> list[str]:
    return sorted(str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file())


def pack_wheel(tree: Path, dist_info: str, wheel: Path) -> None:
    record = f"{dist_info}/RECORD"
    # A signature over the old RECORD would be wrong for the new one.
    stale = {record, f"{record}.jws", f"{record}.p7s"}
    names = [name for name in names_in_tree(tree) if name not in stale]
    names.sort(key=lambda name: name.startswith(f"{dist_info}/"))
    (tree / record).write_text(_record_text(tree, names, record), encoding="utf-8")
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in (*names, record):
            status = (tree / name).stat()
            member = zipfile.ZipInfo(name, time.gmtime(EPOCH)[:6])
            member.compress_type = zipfile.ZIP_DEFLATED
            member.external_attr = (
                stat.S_IFREG | (0o755 if status.st_mode & 0o100 else 0o644)
            ) << 16
            member.file_size = status.st_size
            with (tree / name).open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, files.CHUNK)


def _record_text(tree: Path, names: Iterable[str], record: str) -> str:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name in names:
        digest = base64.urlsafe_b64encode(bytes.fromhex(files.sha256_of(tree / name)))
        rows.writerow([name, f"sha256={digest.decode().rstrip('=')}", (tree / name).stat().st_size])
    rows.writerow([record, "", ""])
    return text.getvalue()
