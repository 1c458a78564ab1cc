"""A user's own module, with a class for each seam and a predictor of each kind."""

from dataclasses import dataclass

import numpy as np

from iclab import baselines, noise, tasks, tokens


@dataclass(frozen=True)
class Waves(tasks.Family):
    frequency: float = 2.0

    def draw(self, rng, count, dim, vectors):
        return np.column_stack([vectors(count), rng.uniform(0, 2 * np.pi, count)])

    def label(self, tasks, x):
        return 2**0.5 * np.cos(
            self.frequency * np.vecdot(x, tasks[:, None, :-1]) + tasks[:, -1:]
        )


class Binary(tokens.Distribution):
    def draw(self, rng, gaussian):
        return np.sign(gaussian)


class Laplace(noise.Distribution):
    def draw(self, rng, shape):
        return rng.laplace(scale=0.5**0.5, size=shape)


class NoiseAwareMean(baselines.Baseline):
    def predictor(self, experiment, *, seed=0):
        return lambda x, y, x_query: y.mean(axis=1) / (1 + experiment.test.noise_var)


def last_label(x, y, x_query):
    return y[:, -1]
