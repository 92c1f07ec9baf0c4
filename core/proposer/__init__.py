"""Proposers: each reads a briefing and answers with one edit."""
