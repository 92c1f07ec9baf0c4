"""The gate: decides from noisy runs whether an edit really helps."""
