"""Sharing work between threads that take up each other's tasks."""

import threading

import numpy as np
import pytest

from flowkit.imageops.workers import Workers


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_nested_work_covers_every_row_once(threads):
    def count(visits, start, stop):
        visits[start:stop] += 1

    def tree(depth):
        if depth:
            return sum(workers.both(lambda: tree(depth - 1), lambda: tree(depth - 1)))
        workers.run(count, 100, visits := np.zeros(100, int), least=3, pieces=4)
        return visits

    with Workers(threads) as workers:
        assert tree(7).tolist() == [2**7] * 100


def test_an_error_on_another_thread_reaches_the_caller():
    began = threading.Event()

    def fail():
        began.set()
        raise KeyError("lost")

    with Workers(2) as workers, pytest.raises(KeyError, match="lost"):
        workers.both(began.wait, fail)


def test_a_thread_that_waits_helps_the_one_that_it_waits_for():
    began, meeting = threading.Event(), threading.Barrier(2, timeout=20)

    def inner():
        began.set()
        return workers.both(meeting.wait, meeting.wait)

    with Workers(2) as workers:
        assert sorted(workers.both(began.wait, inner)[1]) == [0, 1]


def test_no_thread_outlives_a_failure():
    before, began = threading.active_count(), threading.Event()

    def busy():
        began.set()
        for _ in range(200):
            workers.both(int, int)

    with pytest.raises(ZeroDivisionError), Workers(3) as workers:
        workers.both(lambda: began.wait() / 0, busy)
    assert threading.active_count() == before
