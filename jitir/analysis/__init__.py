"""What can be known about a kernel without running it: ranges, registers and cost."""
