"""The MDP views, and the networks and loss terms that make up each agent."""
