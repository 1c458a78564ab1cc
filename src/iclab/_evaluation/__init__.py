"""Scoring any predictor on sampled prompts."""
