from .describe import core_metadata as core_metadata
from .describe import manifest_for as manifest_for
