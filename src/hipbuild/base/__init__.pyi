from .bundled_programs import bundled as bundled
