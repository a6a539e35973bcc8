"""The interpreter: the one evaluator of the IR, and the checks that are built on it."""
