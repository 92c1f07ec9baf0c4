"""The gate: what a night's best spec must pass before it lands. It is free of I/O."""
