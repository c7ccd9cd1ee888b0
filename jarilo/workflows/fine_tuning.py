"""The defaults of a run on a pretrained model, which those for fresh weights would ruin."""

import dataclasses
import math
from typing import Any, NamedTuple

from jarilo.model import footprint
from jarilo.model.model import Model
from jarilo.units import All2All, Vocabulary
from jarilo.workflows import defaults
from jarilo.workflows.settings import Settings

# For all weights, and for LoRA, whose second matrix has to grow from zero.
_RATES = {
    "lans": (0.002, 0.02),
    "lamb": (0.002, 0.02),
    "adamw": (3e-4, 5e-4),
    "muon": (3e-3, 5e-3),
    "sgd": (1e-3, 0.01),
}
_OWN_OPTIMIZERS_SHARES = 0.02, 0.2  # of their usual rate
# The first rate is for MiniLM, whose blocks have so many weights. It falls in proportion for larger
# ones, which gives AdamW 4e-5 for bert-base and 1e-5 for bert-large, as is usual for those.
_SMALL, _LEAST_SHARE = 11_000_000, 1 / 30


class _Job(NamedTuple):
    """A small set gets more epochs, up to the most, in order to make so many `steps`."""

    batch_size: int
    least_epochs: int
    most_epochs: int
    steps: int


# A new classifier starts from nothing, whereas a language model soon learns a text by heart.
_CLASSES, _LANGUAGE = _Job(32, 4, 20, 300), _Job(4, 1, 3, 100)


def keywords(model: Model) -> dict[str, Any]:
    """Those that hold unless the workflow is given others."""
    if model.origin is None:
        return {}
    return {"optimizer": "adamw", "batch_size": _job(model).batch_size}


def completed(settings: Settings, model: Model, samples: int) -> Settings:
    """A head on a frozen body is like any fresh net."""
    over_tokens = [x for x in model.layers if x.output_sequences() is not None]
    trained = [x for x in over_tokens if x.parameter_names() and not x.frozen]
    if model.origin is None or not trained:
        return settings
    if (rate := settings.given_rate) is None:
        usual = defaults.rate(settings.optimizer_class, 1)
        rates = _RATES.get(settings.optimizer) or [usual * x for x in _OWN_OPTIMIZERS_SHARES]
        size = sum(footprint.sizes([x for x in over_tokens if isinstance(x, All2All)]).values())
        share = max(_SMALL / max(size, _SMALL), _LEAST_SHARE)
        is_lora = all(".lora_" in layer.name for layer in trained)
        rate = rates[1] if is_lora else float(f"{rates[0] * share:.2g}")
    job = _job(model)
    for_steps = math.ceil(job.steps / math.ceil(samples / settings.batch_size))
    epochs = settings.epochs or min(max(for_steps, job.least_epochs), job.most_epochs)
    return dataclasses.replace(settings, lr=rate, epochs=epochs)


def _job(model: Model) -> _Job:
    return _LANGUAGE if model.workflow.units_of(Vocabulary) else _CLASSES
