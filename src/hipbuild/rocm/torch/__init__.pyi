from .dependencies import find_dependencies as find_dependencies
