"""Coding agents, which work in a folder with tools of their own."""
