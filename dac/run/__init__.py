"""The run directory: settings, checkpoint, episode log, TensorBoard events and lock. Independent of agents."""
