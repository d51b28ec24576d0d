from .describe import manifest_for as manifest_for
