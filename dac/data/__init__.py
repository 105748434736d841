"""Batches of experience and return estimators. Independent of networks."""
