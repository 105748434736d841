"""Graphs, eigenfunctions and intrinsic rewards. Independent of algorithms."""
