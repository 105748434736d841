"""The `dac` command. Only this package uses Hydra."""
