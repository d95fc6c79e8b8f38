"""Benchmarks of specs as a new user would write them. `python -m fused` runs them."""
