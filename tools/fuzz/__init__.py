"""Finds faults in passes and in the parser, and shrinks what it finds."""
