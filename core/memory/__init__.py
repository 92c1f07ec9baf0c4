"""What an agent and the loop remember, and how it is fitted into a prompt."""
