"""The morning report, as Markdown and as one HTML file."""
