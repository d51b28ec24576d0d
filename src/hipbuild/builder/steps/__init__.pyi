from .ccache import CompilerCache as CompilerCache
from .environment import BuildEnvironment as BuildEnvironment
from .failed import kept_on_failure as kept_on_failure
from .meanwhile import prepare_while_installing as prepare_while_installing
from .preparation import set_up as set_up
from .table import fetch_requirements as fetch_requirements
from .table import run_steps as run_steps
