"""An agent's spec: reading it, editing it, and what an edit may not do."""
