"""Direct peers: the serving app's HTTP requests, carried over iroh.

A server's endpoint has the project's signing key, so the key that a peer pins is the one that the handshake proves.
"""
