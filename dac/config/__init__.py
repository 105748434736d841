"""Typed settings, run identity and schema migration. No module imports torch, so that errors are reported quickly."""
