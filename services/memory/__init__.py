"""Memory as agents and their owners use it."""
