"""What the dashboard reads from a project."""
