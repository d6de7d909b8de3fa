"""Filters over segments, and read plans."""
