"""The dashboard: pages and a JSON API over the same views."""
