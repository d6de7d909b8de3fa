"""Other formats and tools."""
