"""What is known about the value of an expression: its range, its loop level, and whether it is tensor data."""
