"""What code costs on a target, and which forms the target lacks."""
