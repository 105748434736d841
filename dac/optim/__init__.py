"""Optimisers over the flat parameter vector of one loss term."""
