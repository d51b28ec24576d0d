from .credentials import has_credentials as has_credentials
from .download import download_to as download_to
from .download import open_session as open_session
from .packages import open_finder as open_finder
