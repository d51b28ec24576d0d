"""Write the lock so that it is easy to review."""

import msgspec
import tomlkit

from hipbuild.base.toml import Table

_HEADING = "# Written by hipbuild. Commit it. `hipbuild build --update` renews it.\n"


def lock_text(contents: Table) -> str:
    """Return the lock as TOML, with one pin or hash to a line."""
    table = msgspec.json.decode(msgspec.json.encode(contents))
    for entry in table.get("requirements", ()):
        entry["pins"] = tomlkit.item(entry["pins"]).multiline(bool(entry["pins"]))
        for package, hashes in entry.get("hashes", {}).items():
            entry["hashes"][package] = tomlkit.item(hashes).multiline(multiline=True)
    return _HEADING + tomlkit.dumps(table)
