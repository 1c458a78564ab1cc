"""This module answers slow questions in a thread of its own.

One question may take a second, and the page must not wait for it.
"""

import logging
import threading
from collections.abc import Hashable
from typing import Protocol

from threadpoolctl import threadpool_limits

from iclab._explorer.readings import PENDING, Reading

# Beyond this many answers, all are forgotten. That bounds the memory of a long visit.
_MOST_KEPT = 20_000


class Question(Hashable, Protocol):
    """A question stands for one value, which takes a while to compute."""

    def reading(self) -> Reading:
        """Compute the value."""


def use_one_blas_thread() -> None:
    """Keep this process's linear algebra from starting threads of its own.

    The page's matrices are small. On a busy machine, such threads spend several times
    the work itself in waiting for one another.
    """
    # SciPy brings a second copy of BLAS, which can be limited only once it is loaded.
    import scipy.linalg  # noqa: F401

    threadpool_limits(1, user_api="blas")


class QuestionWorker:
    """This class works on the latest questions, and keeps the answers to all."""

    def __init__(self) -> None:
        # The condition guards the other attributes, and signals each new answer.
        self._news = threading.Condition()
        self._known: dict[Question, Reading] = {}
        self._wanted: list[Question] = []
        self._is_working = False

    def readings(
        self, questions: list[Question], patience: float | None
    ) -> dict[Question, Reading]:
        """Return the answers that are known within `patience` seconds.

        The others are pending. They are worked on in the given order, until newer
        questions take their place.
        """

        def are_all_known() -> bool:
            return all(question in self._known for question in questions)

        with self._news:
            if len(self._known) > _MOST_KEPT:
                self._known.clear()
            self._wanted = questions
            if not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, daemon=False).start()
            self._news.wait_for(are_all_known, patience)
            return {each: self._known.get(each, PENDING) for each in questions}

    def _next_question(self) -> Question | None:
        """Return the next open question. If there is none, note that work has ended."""
        with self._news:
            # The program waits for this thread, so it stops once the server has.
            if threading.main_thread().is_alive():
                for question in self._wanted:
                    if question not in self._known:
                        return question
            self._is_working = False
            return None

    def _work(self) -> None:
        """Answer questions until none is open."""
        while True:
            question = self._next_question()
            if question is None:
                return
            try:
                reading = question.reading()
            except Exception:
                # The end of the program may have cut the work short, which is no fault.
                if threading.main_thread().is_alive():
                    logging.getLogger(__name__).exception("%s failed", question)
                # Without an answer, the page would wait for ever.
                reading = Reading.lacking("unsolved")
            with self._news:
                self._known[question] = reading
                self._news.notify_all()
