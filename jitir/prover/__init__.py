"""Proves that two kernels have the same events. It uses nothing of the simplifier or of range analysis."""
