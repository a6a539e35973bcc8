"""Passes with one fault each, which the fuzzer must find and the prover must not let by.

Run `python -m planted` in tests/ for the time that the fuzzer takes to find each.
"""

from planted import hoisting, stores, variants

# Each name leads to the faulty pass and to the kind of its finding.
FAULTS = hoisting.FAULTS | stores.FAULTS | variants.FAULTS
