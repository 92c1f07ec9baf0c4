"""A night inside the caller's own program, with no agent folder, git or Prefect server: `nightforge.optimize`."""
