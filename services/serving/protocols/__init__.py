"""Serving agents over the OpenAI chat API, A2A and ACP."""
