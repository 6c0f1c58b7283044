"""Benchmarks. Each is one command that prints its figures: python -m benchmarks.NAME --help."""
