"""The values of the math functions."""
