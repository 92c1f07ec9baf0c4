"""The search for a night's best spec. It is free of I/O."""
