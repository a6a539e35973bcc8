"""Rewrite rules as data: how they are written, matched and applied, and the simplifier's own."""
