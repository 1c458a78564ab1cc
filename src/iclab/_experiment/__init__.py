"""This package describes an experiment, and draws the prompts that it stands for."""
