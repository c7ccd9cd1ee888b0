"""Stretches hold every tap that lies inside the image, once, and no other."""

from itertools import product

import pytest

from jarilo.ops import Geometry
from jarilo.ops.regions import stretches_along


@pytest.mark.parametrize("backward", [False, True])
def test_stretches_pair_the_pixels_that_the_definition_pairs(backward):
    settings = product((1, 2, 9), (1, 2, 3, 5), (0, 1, 6), (0, 2), (1, 2, 3, 4), (1, 2, 3))
    for width, taps, left, right, slide, gap in settings:
        padding = left, 0, right, 0
        shape = Geometry((1, 1, width, 1), 1, taps, 1, padding, (slide, 1), False, 1, (gap, 1))
        if (windows := shape.code_shape[2]) < 1:
            continue
        expected = [
            (pixel, tap, window) if backward else (window, tap, pixel)
            for window, tap in product(range(windows), range(taps))
            if 0 <= (pixel := window * slide - left + tap * gap) < width
        ]
        step, stretches = stretches_along(shape, 0, backward=backward)
        pixels = [
            (each, each.target + i * step.target, each.source + i * step.source)
            for each in stretches
            for i in range(each.pixels)
        ]
        found = [
            (target, each.tap + j * step.tap, source + j * step.tap_source)
            for each, target, source in pixels
            for j in range(each.taps)
        ]
        assert sorted(found) == sorted(expected)
        assert sorted(x[1] for x in pixels) == list(range(width if backward else windows))
