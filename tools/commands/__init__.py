"""One module per command, each with `add_arguments(parser)` and `run(args)`, which returns the exit status."""

DIFFERENT, BAD_INPUT, UNDECIDED, CRASHED, INTERRUPTED, PIPE_CLOSED = 1, 2, 3, 4, 130, 141  # Exit statuses.
COMMANDS = {
    "opt": "optimise a kernel",
    "check": "compare what two kernels do, on sampled inputs",
    "passes": "list the passes",
    "stages": "list the kernels and passes in a oneDNN log",
    "pressure": "show where a kernel's registers peak, and what holds them",
    "explain": "show each decision of the optimiser, and each refusal",
    "sweep": "tabulate overhead and peak against the register budget",
    "fit": "reschedule a kernel so that NVIDIA's or Intel's compiler spills less",
    "fuzz": "look for faults in passes, on random kernels",
    "reduce": "shrink a failing kernel and its list of passes",
    "prove": "prove that two kernels have the same events",
    "rules": "list rewrite rules, and prove them",
    "emit": "print a kernel as C, OpenCL C or CUDA",
    "bench": "time jitir beside other Python IR frameworks",
}
