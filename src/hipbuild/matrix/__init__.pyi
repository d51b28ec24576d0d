from .lock import Lock as Lock
from .lock_format import lock_text as lock_text
