"""Structured files: TOML that people write, and JSON records that hipbuild writes."""

from hipbuild.documents.records import (
    Memo,
    damaged_error,
    decode_record,
    digest_of,
    encode_record,
    now,
    read_record,
    refuse_newer_schema,
    write_record,
)
from hipbuild.documents.toml import (
    Table,
    convert_strictly,
    parse_toml,
    read_text,
    read_toml,
    read_written,
)

__all__ = [
    "Memo",
    "Table",
    "convert_strictly",
    "damaged_error",
    "decode_record",
    "digest_of",
    "encode_record",
    "now",
    "parse_toml",
    "read_record",
    "read_text",
    "read_toml",
    "read_written",
    "refuse_newer_schema",
    "write_record",
]
