"""Learn to tell true coincidences from scattered and random ones, and weight a run's events.

`__init__.pyi` lists the public names. Each is imported when first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
