"""Agents built with a framework. Each adapter imports its framework only when it runs."""
