"""Settings."""

from hipbuild.config.load import (
    BOOLEANS,
    FILE_NAME,
    absolute,
    folder_or_url,
    load_settings,
    project_folder,
)
from hipbuild.config.model import NAMES, MatrixEntry, Settings

__all__ = [
    "BOOLEANS",
    "FILE_NAME",
    "NAMES",
    "MatrixEntry",
    "Settings",
    "absolute",
    "folder_or_url",
    "load_settings",
    "project_folder",
]
