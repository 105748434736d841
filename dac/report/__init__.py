"""Figures, tables and videos from run directories. Independent of training."""
