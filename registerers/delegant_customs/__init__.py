"""Operators as NumPy kernels."""
