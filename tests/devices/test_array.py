import itertools

import numpy as np
import pytest

from jarilo.devices import Array, Program, open_device, pack
from jarilo.devices.chunks import ChunkTable
from jarilo.errors import DeviceError, JariloError, JariloTypeError, JariloValueError


def square_and_add_one(device, array):
    return Program(device, "probe").plan("probe", array, array.size, groups=1)


def test_values_are_fresh_after_any_order_of_uses():
    devices = [open_device("ocl", kernel_shape=shape) for shape in ("cpu", "gpu")]
    programs = [Program(device, "probe") for device in devices]
    for uses in itertools.product(["mem", "assign", "numpy", "launch", "move", "pack"], repeat=4):
        expected = np.float32([0, 1, -1])
        array, neighbour, place, launch = Array(expected), Array([5]), 0, None
        pack([neighbour, array])
        for use in uses:
            if use == "mem":
                array.mem[0] += 1
                expected[0] += 1
            elif use == "assign":
                expected = expected[::-1].copy()
                array.assign(expected)
            elif use == "numpy":
                assert array.numpy().tolist() == expected.tolist(), uses
            elif use == "launch":
                launch = launch or programs[place].plan("probe", array, 3, groups=1)
                launch()
                expected = expected * expected + 1
            elif use == "move":
                place, launch = 1 - place, None
                array.move_to(devices[place])
            else:
                pack([array, neighbour])
                launch = None
        assert array.numpy().tolist() == array.mem.tolist() == expected.tolist(), uses
        assert neighbour.numpy().tolist() == [5], uses


def test_copies_are_copies(device):
    source = np.ones(3, np.float32)
    array = Array(source)
    source[0] = 2
    assert array.numpy().tolist() == [1, 1, 1]
    array.move_to(device)
    array.assign(source)
    source[1] = array.numpy()[2] = np.asarray(array)[2] = 3
    assert array.numpy().tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    "values",
    [np.float64(2), np.zeros((0, 3)), np.arange(6, dtype=">i2").reshape(2, 3).T, [True, False]],
)
def test_odd_values_survive_a_device(device, values):
    array = Array(values)
    array.move_to(device)
    assert array
    assert array.dtype.isnative
    assert array.shape == np.shape(values)
    assert array.numpy().tolist() == array.mem.tolist() == np.asarray(values).tolist()


def test_a_failed_upload_loses_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    device, array = open_device("ocl"), Array(np.float32([1]))
    launch = square_and_add_one(device, array)
    array.mem[0] = 3
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device, "upload", interrupt)
        launch()
    launch()
    assert array.numpy().tolist() == [10]


@pytest.mark.parametrize(
    "move",
    [
        lambda array: array.move_to(open_device("ocl", kernel_shape="gpu")),
        lambda array: array.allocate(4, np.float32),
        lambda array: array.share(Array(np.ones(3, np.float32))),
        lambda array: pack([array]),
        Array.clear,
    ],
)
def test_a_kernel_refuses_an_array_that_has_moved(move):
    array = Array.zeros(3, np.float32)
    launch = square_and_add_one(open_device("ocl", kernel_shape="cpu"), array)
    move(array)
    with pytest.raises(JariloError, match="kernel probe has moved"):
        launch()


def test_an_array_too_large_for_the_device_is_refused():
    device, array = open_device("ocl"), Array([1])
    array.storage.nbytes = device.traits.max_allocation + 1
    with pytest.raises(DeviceError, match="does not fit ocl"):
        array.move_to(device)


def test_allocate_keeps_values_only_for_the_same_shape_and_type():
    array = Array()
    assert not array
    array.mem = np.ones(2, np.float32)
    assert array.allocate(np.int64(2), "float32").numpy().tolist() == [1, 1]
    assert array.allocate([2], "float64").numpy().tolist() == [0, 0]


def test_views_and_packed_aliases_share_values(kernel_device):
    array, alias = Array(np.arange(6, dtype=np.float32)), Array()
    alias.share(array)
    pack([Array(np.uint8([1])), array, alias])
    assert array.offset == 64
    square_and_add_one(kernel_device, array.view(3, (2,)))()
    assert alias.numpy().tolist() == [0, 1, 2, 10, 17, 5]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: a.assign([1, 2, 3]), JariloValueError, r"shape \(3,\) to an Array of \(2,\)"),
        (lambda a: a.assign([[1], 2]), JariloValueError, "do not make an array"),
        (lambda a: a.assign([1, 256]), JariloValueError, "256 does not fit an Array of uint8"),
        (lambda a: a.assign(-1), JariloValueError, "-1 does not fit"),
        (lambda a: a.assign(0.5), JariloTypeError, "cannot assign float64"),
        (lambda a: a.assign("ab"), JariloTypeError, "real numbers"),
        (lambda a: a.allocate(2, object), JariloTypeError, "real numbers"),
        (lambda a: a.allocate((2, -1), "int8"), JariloValueError, "at least 0"),
        (lambda a: a.view(1, (2,)), JariloValueError, "outside"),
        (lambda a: a.view(0, (-1,)), JariloValueError, "at least 0"),
        (lambda a: pack([a, Array()]), JariloValueError, "is empty"),
        (lambda a: Array().numpy(), JariloValueError, "is empty"),
    ],
)
def test_mistakes_leave_the_values(call, error, message):
    array = Array(np.uint8([7, 8]))
    with pytest.raises(error, match=message):
        call(array)
    assert array.numpy().tolist() == [7, 8]


def test_chunks_cover_the_tensors_and_not_the_gaps():
    tensors = [Array.zeros(size, np.float32) for size in (5, 0, 2, 3)]
    pack(tensors[:3])
    table = ChunkTable(tensors, chunk_size=4)
    assert [batch.chunks.numpy().tolist() for batch in table.batches] == [
        [[0, 0, 0, 4, 0], [1, 0, 4, 1, 4], [2, 2, 0, 2, 16]],
        [[3, 3, 0, 3, 0]],
    ]
    assert table.first_chunks.numpy().tolist() == [0, 2, 2, 3, 4]


def test_an_array_takes_no_memory_until_it_is_used(device):
    vast, small = Array.zeros(2**50, np.float32), Array.zeros(5, np.float32)
    assert vast.view(2**49, (3,)).numpy().tolist() == [0, 0, 0]
    small.move_to(device)
    assert small.storage.host is None
    assert small.numpy().tolist() == [0] * 5
