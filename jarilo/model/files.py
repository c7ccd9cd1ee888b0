"""What a file holds of a Model, and the Model that it gives back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jarilo import validation
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.tokenizer import Tokenizer
from jarilo.errors import JariloValueError
from jarilo.model import saving, weights
from jarilo.model.links import Link
from jarilo.model.loss import Loss
from jarilo.model.model import Model
from jarilo.storage import State, nest, read_snapshot, unnest, write_snapshot


def description(model: Model) -> State:
    """All that a file holds of the model, but for its layers' weights."""
    encoding = {} if model.encoding is None else model.encoding.state()
    state: State = {"fits": model.fits, "steps": model.steps, **nest("encoding", encoding)}
    if model.tokenizer is not None:
        state["tokenizer"] = model.tokenizer.state()
    if model.inputs:
        layers = model.whole()
        # Without them, a later fit of a model with LoRA would train all its weights.
        frozen = [index for index, layer in enumerate(layers) if layer.frozen]
        state["model"] = {
            "layers": saving.describe(layers),
            "labels": [layer.label for layer in layers],
            "made": [layers.index(x) for x in model.workflow.walk() if x in layers],
            "dtype": model.dtype,
            "metrics": model.metrics,
            "pretrained": model.is_pretrained,
            "links": [[layers.index(x), *link] for x, link in model.links.items()],
            **({} if model.origin is None else {"origin": model.origin, "frozen": frozen}),
            **keywords(model),
            **model.normalization.state(model.encoding, layers),
        }
    return state


def keywords(model: Model) -> dict[str, Any]:
    outputs = {name: model.layers.index(layer) for name, layer in model.outputs.items()}
    ends = {"inputs": list(model.inputs), "outputs": outputs}
    return {**ends, "normalization": model.normalization.mode, **model.loss.state()}


def adopt(model: Model, state: Mapping[str, Any]) -> None:
    """Take a saved model's encoding and its counts."""
    model.fits, model.steps = (
        validation.integer(f"the saved {name}", state[name], least=0) for name in ("fits", "steps")
    )
    encoding = unnest("encoding", state)
    model.encoding = Preprocessing.from_state(encoding) if encoding else None


def save(model: Model, path: Path) -> None:
    layers, state = model.complete(), description(model)
    for layer in layers:
        state |= nest(f"units/{layer.label}", layer.state())
    write_snapshot(path, state)


def load(path: Path, *, best: bool = False) -> Model:
    """The model in a file from `save`, or in a snapshot. No code is run.

    `best` takes the best weights in place of the latest, if the snapshot keeps both.
    """
    state = read_snapshot(path)
    state |= unnest("best", state) if best else {}
    with saving.reading(f"load {path}"):
        if "model" not in state:
            raise JariloValueError(
                "it holds no model, so only the hand-wired workflow that wrote it can use it"
            )
        saved = state["model"]
        saving.check_defined(path, saved["layers"])
        given = {name: saved["layers"][i]["settings"] for i, name in enumerate(saved["inputs"])}
        model = Model(
            {name: x["shape"] for name, x in given.items()},
            input_dtype={name: "int32" for name, x in given.items() if x["integers"]},
            normalization=saved["normalization"],
            loss=Loss.from_state(saved),
            dtype=validation.real_dtype("dtype", saved["dtype"]).name,
        )
        layers = saving.rebuild(model.workflow, model.inputs.values(), saved["layers"])
        for index, *link in saved.get("links", ()):
            model.links[saving.layer_at(layers, index)] = Link.restored(*link)
        model.outputs = {x: saving.layer_at(layers, i) for x, i in saved["outputs"].items()}
        saving.reorder(model.workflow, [saving.layer_at(layers, i) for i in saved["made"]])
        saving.check_backed(layers, state)
        # Only by the same draw is an untrained model of release 0.1 known to be one.
        needs_draw = "given" not in saved and not state.get("steps")
        for layer, label in zip(layers, saved["labels"], strict=True):
            for name, shape in () if needs_draw else layer.parameter_shapes().items():
                if name in layer.declarations and f"units/{label}/{name}" in state:
                    getattr(layer, name).allocate(shape, model.dtype)  # So it is not drawn.
        model.allocate(1)
        for layer, label in zip(layers, saved["labels"], strict=True):
            with layer.blamed():
                layer.restore(unnest(f"units/{label}", state))
        if bad := weights.first_not_finite(weights.state(layers)):
            raise JariloValueError(f"the saved {bad} is not finite")
        model.normalization.restore(saved, layers)
        model.is_pretrained = bool(saved.get("pretrained"))
        model.tokenizer = Tokenizer(**state["tokenizer"]) if "tokenizer" in state else None
        model.metrics, model.origin = saved.get("metrics"), saved.get("origin")
        for index in saved.get("frozen", ()):
            saving.layer_at(layers, index).frozen = True
        adopt(model, state)
        model.note_heads()
        model.complete()
    return model
