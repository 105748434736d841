"""Trained policies and their evaluation. Independent of optimisers."""
