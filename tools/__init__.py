"""The command line, and the reports, fuzzer and benchmarks behind it."""
