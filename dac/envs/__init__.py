"""Environments, their vectorisation and their spaces. Independent of torch and of agents."""
