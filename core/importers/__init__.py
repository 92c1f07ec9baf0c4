"""Reading the prompts and evals that people already have."""
