"""jitir: immutable GPU JIT IR, and rewrites that keep behaviour and a register budget."""

import lazy_loader

# Each name in __init__.pyi loads on first use, so a program pays only for the parts that it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
