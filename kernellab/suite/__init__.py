"""Runs notebooks and scripts under papermill, here or on Slurm; and the pytest plug-in."""
