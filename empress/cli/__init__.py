"""The `empress` command."""
