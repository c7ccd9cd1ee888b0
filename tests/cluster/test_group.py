"""The collectives and their failures, with ranks as threads."""

import threading
import time

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.cluster import RankError, engine, run_in_threads
from jarilo.cluster.threads import ThreadTransport


def draw(rank, count, dtype=np.float32):
    return (np.random.default_rng(rank).normal(size=count) * 100).astype(dtype)


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize("count", [0, 3, 1001])
def test_allreduce_sums_in_rank_order_on_every_rank(size, count):
    def work(group):
        values = draw(group.rank, count)
        group.allreduce(values).wait()
        return values

    expected = sum(draw(rank, count) for rank in range(size))
    for values in run_in_threads(size, work):
        assert values.tobytes() == expected.tobytes()


@pytest.mark.parametrize("size", [2, 3, 8])
def test_allreduce_sends_what_a_ring_would(size):
    def work(group):
        group.allreduce(draw(0, 2400)).wait()
        return group.bytes_sent

    ring = 2 * 9600 * (size - 1) // size
    assert run_in_threads(size, work) == [ring] * size


def test_messages_of_different_lengths_awaited_in_any_order():
    def work(group):
        gathered, dealt = np.zeros((2, 3, 4), np.int32)
        first = group.allgather(np.full(group.rank, 7, np.int32), gathered)
        second = group.alltoall([np.int32([group.rank, peer]) for peer in range(3)], dealt)
        return second.wait(), first.wait(), gathered.tolist(), dealt[:, :2].tolist()

    gathered = [[0, 0, 0, 0], [7, 0, 0, 0], [7, 7, 0, 0]]
    for rank, result in enumerate(run_in_threads(3, work)):
        assert result == ([8] * 3, [0, 4, 8], gathered, [[peer, rank] for peer in range(3)])


def test_a_transfer_of_two_rounds_ends_while_nobody_waits_for_it():
    def work(group):
        transfer = group.allreduce(values := np.ones(999))
        while not transfer.is_done:
            time.sleep(0.001)
        return set(values)

    assert run_in_threads(3, work) == [{3.0}] * 3


def test_a_waiting_rank_sleeps_between_polls(monkeypatch):
    polls, finished = [], ThreadTransport.finished
    monkeypatch.setattr(ThreadTransport, "finished", lambda *x: polls.append(1) or finished(*x))

    def work(group):
        began = time.monotonic()
        time.sleep(0.3 * group.rank)
        group.share(0)
        return time.monotonic() - began

    seconds = max(run_in_threads(2, work))
    assert len(polls) < 300 + 1500 * seconds  # Spinning would make a hundred times as many.


def test_values_with_arrays():
    def work(group):
        value = {"rank": group.rank, "a": [np.full((2, 1), group.rank, np.float16), np.array(1.5)]}
        assert group.scatter("abc" if group.rank == 0 else ()) == "abc"[group.rank]
        return group.share(group.rank), group.gather(value), group.broadcast(value)

    results = run_in_threads(3, work)
    assert [value["a"][0].tolist() for value in results[0][1]] == [[[r], [r]] for r in range(3)]
    for rank, (shared, gathered, first) in enumerate(results):
        assert shared == [0, 1, 2] and len(gathered) == (0 if rank else 3)
        assert first["rank"] == 0 and first["a"][0].dtype == np.float16
        assert first["a"][1].shape == () and first["a"][1] == 1.5


@pytest.mark.parametrize("value", [object(), np.array([object()]), {1, 2}])
def test_nothing_is_pickled(value):
    with pytest.raises(JariloError, match="JSON and arrays"):
        run_in_threads(1, lambda group: group.share(value))


def test_the_others_learn_which_rank_failed_and_why():
    told = []

    def work(group):
        if group.rank == 1:
            raise KeyError("x")
        with pytest.raises(RankError) as caught, group.guard():
            group.share(0)
        told.append(str(caught.value))

    with pytest.raises(KeyError):
        run_in_threads(3, work)
    assert told == ["rank 1: KeyError: 'x'"] * 2


def test_the_silent_rank_is_named_and_not_the_one_that_waits_for_it():
    released = threading.Event()

    def work(group):
        if group.rank == 2:
            return released.wait(10)
        group.deadline = 0.05 if group.rank == 1 else 10
        with pytest.raises(RankError) as caught, group.guard():
            try:
                group.broadcast(group.gather(0))
            finally:
                released.set()
        return str(caught.value)

    told, found, _ = run_in_threads(3, work)
    assert found == "rank 2 sent nothing for 0.05 s, the deadline"
    assert told == f"rank 1: {found}"


def test_a_failure_of_all_ranks_at_one_point_leaves_the_group_usable():
    def work(group):
        for _ in range(20):
            with pytest.raises(ZeroDivisionError), group.guard():
                group.share(0)
                raise ZeroDivisionError
        return group.share(group.rank)

    assert run_in_threads(3, work) == [[0, 1, 2]] * 3


def test_ranks_that_are_out_of_step_are_found():
    with pytest.raises(RankError, match="out of step"):
        run_in_threads(2, lambda group: group.allreduce(np.ones(1 + group.rank)).wait())


@pytest.mark.parametrize("length", [0, 99, 20_000, 20_001, 60_000, 70_123])
def test_long_messages_go_in_pieces(monkeypatch, length):
    monkeypatch.setattr(engine, "PIECE_BYTES", 20_000)
    lengths, send = [], ThreadTransport.send

    def watched_send(self, peer, tag, message):
        lengths.append(message.size)
        return send(self, peer, tag, message)

    def message_of(rank):
        return np.random.default_rng(rank).integers(0, 256, length // (1 + rank), np.uint8)

    def work(group):
        gathered, values = np.zeros((3, length), np.uint8), draw(group.rank, length)
        gathering, summing = (
            group.allgather(message_of(group.rank), gathered),
            group.allreduce(values),
        )
        summing.wait()
        return [row[:size] for row, size in zip(gathered, gathering.wait(), strict=True)], values

    monkeypatch.setattr(ThreadTransport, "send", watched_send)
    for messages, values in run_in_threads(3, work):
        assert [x.tobytes() for x in messages] == [message_of(x).tobytes() for x in range(3)]
        assert values.tobytes() == sum(draw(rank, length) for rank in range(3)).tobytes()
    assert max(lengths) <= 20_000
