"""This package finds the setting of an experiment that gives a low error."""
