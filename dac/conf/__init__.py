"""Hydra configuration groups, installed as `dac.conf`."""
