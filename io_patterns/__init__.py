"""Empress beside its peers, on the workload and the six read patterns of EMPRESS's evaluation.

workload/ says what is written and asked, sides/ how each library does it, harness/ how they are
timed and checked, cases/ which figures come of that, and report/ how those are shown.
"""
