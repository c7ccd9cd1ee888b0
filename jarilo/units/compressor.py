"""GradientCompressor: the unit between the gradient units and the update."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.compression import feedback as rules
from jarilo.compression import staging
from jarilo.compression.codec import Codec, as_tree
from jarilo.compression.layout import Layout
from jarilo.compression.message import LENGTH_WORD
from jarilo.compression.pipeline import Pipeline
from jarilo.compression.tree import Tree
from jarilo.devices import Array, Device, open_device
from jarilo.devices.array import first_overlap
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import AcceleratedUnit, Workflow
from jarilo.random import MAX_SEED
from jarilo.storage import State


class GradientCompressor(AcceleratedUnit):
    """Encodes its `gradients` as one message, and replaces them by what that decodes to.

    `codec` is a Codec or a spec such as "topk(0.01)", whose k applies to each tensor, or to all
    together if `scope` is "model". `feedback` is "none", "ef" (error feedback), or "auto", which is
    "ef" for a biased codec. If any value is not finite, every gradient becomes NaN and the
    residual stays as it was.
    """

    compiled_in = ("codec", "feedback", "scope", "seed")
    result_attrs = ("gradients",)
    gradients: list[Array]

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        codec: str | Codec | None = "identity",
        feedback: str | None = "auto",
        scope: str = "tensor",
        seed: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, name=name)
        self.codec, self.feedback, self.scope, self.seed = codec, feedback, scope, seed
        self._settings = self._check_settings()
        self._sent = Array.zeros(3, np.int64)  # messages, bytes, payload bits
        self._memory: dict[str, Array] = {}
        self._tensors: list[tuple[tuple[int, ...], np.dtype[Any]]] = []
        self._message = Array()
        self.demand("gradients")

    # What was sent. Reading any of these waits for the device.

    def message(self) -> bytes:
        """The last step's message."""
        if not self._message or not (words := self._message.numpy())[LENGTH_WORD]:
            raise GraphError(f"{self.label} has no message: it has not run since initialize")
        return words.tobytes()

    @property
    def bytes_sent(self) -> int:
        """The length of all messages so far."""
        return int(self._sent.numpy()[1])

    @property
    def payload_bits(self) -> int:
        """The bits of all messages so far, without their headers and padding."""
        return int(self._sent.numpy()[2])

    @property
    def bytes_per_step(self) -> float:
        """The mean length of a message, or 0 before the first."""
        messages, total, _ = self._sent.numpy().tolist()
        return total / max(messages, 1)

    # Life

    def prepare(self) -> None:
        settings = self._check_settings()
        _check_gradients(self.gradients)
        dtype = staging.message_dtype(self.gradients)
        tensors = [(gradient.shape, gradient.dtype) for gradient in self.gradients]
        if (settings, tensors) != (self._settings, self._tensors):
            self._settings, self._tensors = settings, tensors
            size = sum(gradient.size for gradient in self.gradients)
            names = rules.RULES[settings["feedback"]].memories
            self._memory = {name: Array.zeros(size, dtype) for name in names}
            self._sent.assign(0)

    def numpy_init(self) -> None:
        self._plan(open_device("numpy"))

    def numpy_run(self) -> None:
        self.kernel_run()

    def kernel_init(self) -> None:
        self._plan(self.kernel_device)

    def state(self) -> State:
        shapes = [list(shape) for shape, _ in self._tensors]
        return {**self._settings, "shapes": shapes, "sent": self._sent, **self._memory}

    def restore(self, state: Mapping[str, Any]) -> None:
        with self.blamed():
            if self.device is None:
                raise GraphError("initialize it before restoring its state")
            self._check_saved(state)
            super().restore(state)

    def _check_settings(self) -> dict[str, Any]:
        """The settings in their one spelling."""
        tree = _tree_of(self.codec)
        return {
            "codec": tree.spec,
            "feedback": rules.resolve("none" if self.feedback is None else self.feedback, tree),
            "scope": validation.choice("scope", self.scope, ["tensor", "model"]),
            "seed": validation.integer("seed", self.seed, least=0, most=MAX_SEED),
        }

    def _check_saved(self, state: Mapping[str, Any]) -> None:
        """Refuse a state before any part of it is taken."""
        own = self.state()
        for name, value in own.items():
            if name not in state:
                raise JariloValueError(f"the saved state has no {name}")
            if name in self._settings and state[name] != value:
                raise JariloValueError(f"its {name} is {value}, but {state[name]} was saved")
        for index, (shape, saved) in enumerate(zip_longest(own["shapes"], state["shapes"])):
            if shape != saved:
                raise JariloValueError(f"gradient {index} has shape {shape}, but {saved} was saved")
        for name, array in {"sent": self._sent, **self._memory}.items():
            saved = np.asarray(state[name])
            if (saved.shape, saved.dtype) != (array.shape, array.dtype):
                raise JariloValueError(
                    f"{name} is {array.dtype}{array.shape}, "
                    f"but {saved.dtype}{saved.shape} was saved"
                )
            if not np.isfinite(saved).all():
                raise JariloValueError(f"the saved {name} is not finite")

    def _plan(self, device: Device) -> None:
        gradients, before, after = staging.stage(
            self.gradients, device, joined=self.scope == "model"
        )
        shape = self.gradients[0].shape if len(self.gradients) == 1 else (gradients.size,)
        rule = rules.RULES[self._settings["feedback"]](self._memory)
        tree, dtype = _tree_of(self.codec), gradients.dtype
        layout = Layout(tree, shape, gradients.shapes, dtype, contracts=rule.contracts)
        planned = Pipeline(layout, device)
        planned.set_seed(self._settings["seed"])
        self._message = planned.message
        self.launches = [*before, *rule.plan(planned, gradients, self._sent), *after]
        self.launches += planned.update_state()


def _tree_of(codec: str | Codec | None) -> Tree:
    return as_tree("identity" if codec is None or codec == "none" else codec)


def _check_gradients(gradients: Any) -> None:
    if not isinstance(gradients, list | tuple) or not gradients:
        raise JariloTypeError(f"gradients must be a list of one or more Arrays, not {gradients!r}")
    for index, gradient in enumerate(gradients):
        if not isinstance(gradient, Array):
            raise JariloTypeError(f"gradient {index} is a {type(gradient).__name__}, not an Array")
    if pair := first_overlap(gradients):
        raise JariloValueError(f"gradients {pair[0]} and {pair[1]} share values: list each once")
