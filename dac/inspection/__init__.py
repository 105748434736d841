"""Pictures and statistics of what an agent's options do."""
