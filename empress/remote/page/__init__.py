"""The page at the root of a served store."""
