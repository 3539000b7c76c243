"""What each module computes: in float64, one stream at a time, from scratch at every step.

A mechanism adds one file here, with a function that `define` registers for its module's type. No
definition shares code with the torch forms or the kernels.
"""

from importlib import import_module
from pkgutil import iter_modules

from co_nystrom.testing.definitions.dispatch import NoDefinitionError, define, definition

__all__ = ["NoDefinitionError", "define", "definition"]

for _file in iter_modules(__path__):
    import_module(f"{__name__}.{_file.name}")
