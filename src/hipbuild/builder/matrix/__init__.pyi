from .lock import Lock as Lock
from .lock_format import lock_text as lock_text
from .torch_axis import python_with_torch as python_with_torch
