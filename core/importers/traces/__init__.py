"""Production traces and chat logs, read into requests, answers and ratings."""
