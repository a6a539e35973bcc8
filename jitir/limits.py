"""Sizes past which jitir refuses its input quickly, instead of running out of time or memory."""

MAX_FILE_BYTES = 256 << 20
MAX_BLOCK_NESTING = 100
SHALLOW = 48  # Recursion through an expression this deep is always safe.
MAX_LANES = 4096
MAX_BUFFER_BYTES = 1 << 26
MAX_REGS = 1 << 20
MAX_ONEDNN_LINE = 1 << 20  # Characters in one expression: that style cannot name a shared node.
MAX_STEPS = 20_000_000  # For one thread in the interpreter. A step is about one small statement.
