from .pypi import find_sdist as find_sdist
