# SAC with the default critic of eigenoptions, so that the baselines get it too.
name: sac
expectile: 0.45
