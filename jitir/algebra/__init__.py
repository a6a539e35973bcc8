"""Addresses and masks in canonical form, simplified with sympy, and written back as cheap expressions."""
