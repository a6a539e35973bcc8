"""All that is particular to oneDNN: its logs, what its text means, and the forms that its back end compiles."""
