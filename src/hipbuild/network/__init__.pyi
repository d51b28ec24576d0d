from .download import download_to as download_to
from .download import open_session as open_session
