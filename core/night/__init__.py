"""A night: its opening, its state, its iterations, its audit and its end."""
