"""This package holds the baselines, the scores, and the evaluation of predictors."""
