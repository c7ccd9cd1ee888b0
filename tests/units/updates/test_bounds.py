import numpy as np
import pytest

from jarilo import Array, Workflow
from jarilo.errors import JariloValueError
from jarilo.units import LAMBUpdate, LANSUpdate

AUTO = {"lower_bound": "auto", "upper_bound": "auto"}


@pytest.mark.parametrize("kind", [LANSUpdate, LAMBUpdate])
@pytest.mark.parametrize(
    ("settings", "lengths"),
    [
        (AUTO, [2, 4, 4, 2.4, 1, 3]),
        ({**AUTO, "upper_bound": 0.5}, [0.5] * 6),
        ({**AUTO, "lower_bound": 4}, [4] * 6),
        ({"lower_bound": "auto"}, [2, 300, 300, 2.4, 1, 100]),
    ],
)
def test_a_step_is_the_rate_times_the_bounded_length(kind, settings, lengths, device):
    starts = [((12, 75), 0), ((12, 75), 10), ((75, 12), 10), ((12, 75), 0.08), (100, 0), (100, 10)]
    update = kind(Workflow(), learning_rate=0.1, **settings)
    update.weights = [Array(np.full(shape, value, np.float32)) for shape, value in starts]
    update.gradients = [Array(np.ones(shape, np.float32)) for shape, _ in starts]
    update.initialize(device)
    update.run()
    steps = [
        np.linalg.norm(w.numpy() - x) for w, (_, x) in zip(update.weights, starts, strict=True)
    ]
    np.testing.assert_allclose(steps, 0.1 * np.array(lengths), rtol=1e-3)


def test_another_word_is_refused():
    with pytest.raises((JariloValueError, TypeError), match="upper_bound"):
        LANSUpdate(Workflow(), upper_bound="automatic")


def test_the_longest_recent_gradient_gets_length_one(device):
    update = LANSUpdate(Workflow(), beta1=0)  # The mean is then the normalized gradient.
    update.norm_decay = 0.5
    update.weights, update.gradients = [Array(np.ones(4, np.float32))], [Array.zeros(4, np.float32)]
    update.initialize(device)
    lengths = []
    for size in (1e30, 1e29, 0, 1e29, 4e30, 1e30):
        update.gradients[0].assign(size)
        update.run()
        lengths.append(np.linalg.norm(update.means[0].numpy()))
    np.testing.assert_allclose(lengths, [1, 0.2, 0, 0.8, 1, 0.5], rtol=1e-4)
