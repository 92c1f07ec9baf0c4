"""Nights and checks on a CI runner: a pull request in the morning, and a comment on each one that changes an agent."""
