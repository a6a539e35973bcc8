"""Benchmarks. Each module runs as `python -m jitir.tools.bench.NAME`."""
