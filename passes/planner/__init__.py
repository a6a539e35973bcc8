"""The planner: lift a kernel to what it demands, then choose how to supply that under the budget."""
