from .elf import read_linkage as read_linkage
from .unpack import refuse_links_out_of as refuse_links_out_of
from .unpack import top_folder as top_folder
from .unpack import unpack_archive as unpack_archive
