"""Running the prompts, checks and providers of a promptfoo project as promptfoo runs them."""
