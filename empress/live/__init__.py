"""Readers of the commit log: continuous queries and life cycles."""
