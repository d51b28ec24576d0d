from .archives import Archives as Archives
from .batch import PackageBatch as PackageBatch
from .run_directory import fill_run_directory as fill_run_directory
from .unpack import make_linkable as make_linkable
from .unpack import point_programs_at_loader as point_programs_at_loader
