"""The commands for serving, grants, peers and served tasks."""
