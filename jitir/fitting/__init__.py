"""Fits a kernel to the registers of a vendor's compiler."""
