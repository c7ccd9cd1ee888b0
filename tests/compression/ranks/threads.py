"""Steps of a GradientCompressor on ranks that are threads."""

import numpy as np

from jarilo.cluster import run_in_threads
from jarilo.devices import Array, open_device, pack
from jarilo.graph import Workflow
from jarilo.units.compressor import BucketStarter, GradientCompressor
from tests.compression.rule_oracles import SHAPES, gradients, tensors


def compressor(group, codec, *, backend="numpy", buckets=False, shapes=SHAPES, **settings):
    workflow, dtype = Workflow(), settings.pop("dtype", np.float64)
    unit = GradientCompressor(workflow, codec=codec, group=group, **settings)
    unit.gradients = [Array.zeros(shape, dtype) for shape in shapes]
    pack(unit.gradients)
    if buckets:
        unit.link_from(BucketStarter(workflow, unit, unit.gradients[2:]))
    unit.initialize(open_device(backend) if isinstance(backend, str) else backend)
    return unit


def step(unit, flat):
    """As in a backward pass, the first two tensors come last."""
    parts = tensors(np.asarray(flat), [gradient.shape for gradient in unit.gradients])
    pairs = list(zip(unit.gradients, parts, strict=True))
    for gradient, part in pairs[2:]:
        gradient.assign(part)
    for starter in unit.links_from:
        starter.run()
    for gradient, part in pairs[:2]:
        gradient.assign(part)
    unit.run()
    return np.concatenate([gradient.numpy().ravel() for gradient in unit.gradients])


def run(ranks, codec, steps=4, backends=None, **settings):
    """Each rank's results of all steps, and its unit."""

    def work(group):
        backend = backends[group.rank] if backends else "numpy"
        unit = compressor(group, codec, backend=backend, **settings)
        return np.array([step(unit, gradients(i, ranks)[group.rank]) for i in range(steps)]), unit

    return zip(*run_in_threads(ranks, work), strict=True)


def assert_identical(results):
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
