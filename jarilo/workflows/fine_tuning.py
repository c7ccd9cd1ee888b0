"""The defaults of a run on a pretrained model, which those for fresh weights would ruin."""

import dataclasses
import math
from typing import Any

from jarilo.model.model import Model
from jarilo.workflows import defaults
from jarilo.workflows.settings import Settings

# For all weights, and for LoRA, whose second matrix has to grow from zero.
_RATES = {
    "lans": (0.002, 0.02),
    "lamb": (0.002, 0.02),
    "adamw": (1e-4, 5e-4),
    "muon": (5e-4, 5e-3),
    "sgd": (1e-3, 0.01),
}
_OWN_OPTIMIZERS_SHARES = 0.02, 0.2  # of their usual rate
_TEXTS, _CONTEXTS = 32, 4  # in a batch
_LEAST_EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 3, 10, 100


def keywords(model: Model) -> dict[str, Any]:
    """Those that hold unless the workflow is given others."""
    if model.origin is None:
        return {}
    is_language = model.origin["head"] in ("causal", "masked")
    return {"batch_size": _CONTEXTS if is_language else _TEXTS}


def completed(settings: Settings, model: Model, samples: int) -> Settings:
    """A head on a frozen body is like any fresh net."""
    over_tokens = (x for x in model.layers if x.output_sequences() is not None)
    trained = [x for x in over_tokens if x.parameter_names() and not x.frozen]
    if model.origin is None or not trained:
        return settings
    if (rate := settings.given_rate) is None:
        usual = defaults.rate(settings.optimizer_class, 1)
        rates = _RATES.get(settings.optimizer) or [usual * x for x in _OWN_OPTIMIZERS_SHARES]
        rate = rates[all(".lora_" in layer.name for layer in trained)]
    for_steps = math.ceil(_LEAST_STEPS / math.ceil(samples / settings.batch_size))
    epochs = settings.epochs or min(max(for_steps, _LEAST_EPOCHS), _MOST_EPOCHS)
    return dataclasses.replace(settings, lr=rate, epochs=epochs)
