from .pypi import find_sdist as find_sdist
from .pypi_wheels import find_wheel as find_wheel
from .pypi_wheels import out_of_reach as out_of_reach
