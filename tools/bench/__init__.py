"""Benchmarks. `jitir bench` runs those against peers; `backends`, `dots` and `page` run with `python -m`."""
