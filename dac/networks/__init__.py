"""Modules, distributions and the option kernel. Independent of losses."""
