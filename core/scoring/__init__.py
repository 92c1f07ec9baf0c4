"""Running cases and grading them."""
