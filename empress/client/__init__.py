"""A rank's side: writing, tagging, committing, and asking the servers."""
