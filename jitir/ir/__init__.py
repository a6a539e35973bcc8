"""The nodes, and the walks over them that need no analysis."""
