"""The code of the math functions."""
