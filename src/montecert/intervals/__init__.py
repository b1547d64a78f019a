"""Bounds on JAX functions over boxes."""
