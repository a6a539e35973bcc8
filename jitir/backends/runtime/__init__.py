"""Compiles emitted source, and runs it on numpy arrays."""
