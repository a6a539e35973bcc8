"""Random expressions, kernels and modules, for the strategies and the fuzzer."""
