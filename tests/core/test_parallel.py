import threading

import pytest

from flowkit.core.parallel import ahead


def test_results_keep_their_order_when_work_ends_out_of_order():
    second_done = threading.Event()

    def make(item):
        assert second_done.wait(10) if item == 0 else second_done.set() is None
        return item * item

    assert list(ahead(make, range(5), 2)) == [0, 1, 4, 9, 16]


@pytest.mark.parametrize("workers", [0, 3])
def test_it_reads_only_a_little_ahead(workers):
    items = iter(range(100))
    assert next(ahead(str, items, workers)) == "0"
    assert next(items) == workers + 1


@pytest.mark.parametrize("workers", [0, 3])
def test_results_before_a_failure_of_the_source_arrive(workers):
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(ahead(abs, (1 / item for item in (1, 2, 0, 4)), workers))
    assert seen == [1, 0.5]
