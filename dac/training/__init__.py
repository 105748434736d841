"""The neural agents' training loop: collector, learner and task sequence. Independent of files and of Hydra."""
