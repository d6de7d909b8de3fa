"""The doubly distributed commit protocol. No I/O."""
