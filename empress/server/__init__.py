"""A metadata server: collect, prepare, vote, and answer queries."""
