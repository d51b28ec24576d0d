from .container.engines import open_image as open_image
from .container.executor import ContainerExecutor as ContainerExecutor
from .slurm.batch import Batch as Batch
from .slurm.batch import slurm_batch as slurm_batch
from .slurm.executor import SlurmExecutor as SlurmExecutor
