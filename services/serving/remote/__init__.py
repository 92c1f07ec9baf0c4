"""Agents in other processes, over A2A."""
