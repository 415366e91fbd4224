"""Numerical tools that know nothing of p-values."""
