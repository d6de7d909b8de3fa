"""Boxes, errors, predicates, statistics and tables. No I/O."""
