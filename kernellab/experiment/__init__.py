"""A notebook's handle: its parameters and cases in; its comparisons, claims and figures saved."""

from kernellab.experiment.handle import Experiment

__all__ = ["Experiment"]
