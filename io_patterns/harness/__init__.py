"""How sides are timed, checked and compared."""
