from .archives import Archives as Archives
from .batch import PackageBatch as PackageBatch
from .unpack import make_linkable as make_linkable
from .unpack import point_programs_at_loader as point_programs_at_loader
