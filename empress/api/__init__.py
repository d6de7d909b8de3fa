"""The public handles, over one reader interface."""
