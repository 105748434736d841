"""`train` and `load`, which build every component from a `Config`."""
