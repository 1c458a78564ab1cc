"""This module turns the progress of a repeat's stages into that of one bar."""

from collections.abc import Callable, Mapping

from iclab._support.progress import Advance

# This is called with the share of a job that is done.
OnProgress = Callable[[float], None]

# These are the rough costs of a solve, and of drawing or scoring by each path.
SOLVE_COST = 1.0
PATH_COSTS = {"exact": 0.01, "statistics": 1.0, "tokens": 20.0}


def unwatched(share: float) -> None:
    """Ignore a report of progress."""


class Stages:
    """This class follows the stages of one repeat, which together advance a bar by 1.

    Args:
        costs: The weight of each stage, by its name.
        advance: The function that moves the bar.
    """

    def __init__(self, costs: Mapping[str, float], advance: Advance) -> None:
        total = sum(costs.values())
        self._shares = {name: cost / total for name, cost in costs.items()}
        self._done = dict.fromkeys(costs, 0.0)
        self._advance = advance

    def watch(self, name: str) -> OnProgress:
        """Return the function to which one stage reports. The bar never goes back."""

        def report(share: float) -> None:
            gain = max(0.0, share - self._done[name])
            self._done[name] += gain
            self._advance(self._shares[name] * gain)

        return report

    def finish(self) -> None:
        """Count every stage as done, also one that was not needed."""
        for name in self._done:
            report = self.watch(name)
            report(1.0)
