"""What is written and what is asked for. Everything follows from a seed, on any rank."""
