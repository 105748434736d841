"""dm_control's and Gymnasium's MuJoCo tasks. Importing this package does not import MuJoCo."""
