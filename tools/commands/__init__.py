"""One module per command, each with `add_arguments(parser)` and `run(args)`, which returns the exit status."""

COMMANDS = {
    "opt": "optimise a kernel",
    "check": "compare what two kernels do, on sampled inputs",
    "passes": "list the passes",
    "stages": "list the kernels and passes in a oneDNN log",
    "emit": "print a kernel as C, OpenCL C or CUDA",
}
