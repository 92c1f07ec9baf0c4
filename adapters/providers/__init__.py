"""Model providers, and which one a name stands for."""
