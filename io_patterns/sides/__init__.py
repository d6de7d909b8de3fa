"""Empress and its peers, each through its fastest interface."""
