from .container.engines import open_image as open_image
from .container.executor import ContainerExecutor as ContainerExecutor
from .slurm.batch import Batch as Batch
from .slurm.executor import SlurmExecutor as SlurmExecutor
