"""Runs a stage's numpy code on the Arrays of its slot, a segment at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.arithmetic import peak_of, scaled
from jarilo.compression.planning.layout import Layout, Node
from jarilo.compression.slots.passes import Passes
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import COUNT, GAIN, Slot
from jarilo.compression.stage import AdaptiveStage, Tensors
from jarilo.compression.wire import message as wire
from jarilo.compression.wire.outputs import Output
from jarilo.compression.wire.sections import CodeSection, Parts, Section
from jarilo.compression.wire.sizes import spans
from jarilo.devices import Array, Device, Shape
from jarilo.errors import JariloValueError


class StageSlot(Slot):
    """A slot that knows its stage."""

    node: Node

    def __init__(
        self, node: Node, passes: Passes, device: Device, state: Mapping[str, Array]
    ) -> None:
        super().__init__(node, passes, device, state)
        self.stage = node.stage
        if isinstance(self.stage, AdaptiveStage):
            shapes = [self.stage.report_shapes(shape) for shape in self.shapes]
            for name in shapes[0]:
                size = sum(math.prod(own[name]) for own in shapes)
                self.reports[name] = Array.zeros(size, self.dtype)


def initial_state(layout: Layout) -> dict[str, Array]:
    """The state of all adaptive stages, under names such as "0/level"."""
    state = {}
    for node in layout.nodes:
        if isinstance(node.stage, AdaptiveStage) and node.sections:
            parts = [node.stage.initial_state(shape) for shape in node.shapes]
            for name in parts[0]:
                flat = np.concatenate([np.ravel(part[name]) for part in parts])
                state[f"{node.index}/{name}"] = Array(flat.astype(layout.dtype))
    return state


def encode(slot: StageSlot, source: Segments) -> None:
    if wire.is_void(slot.message.mem):
        return
    stage, sections = slot.stage, _sections(slot)
    outputs: dict[str, list[NDArray[Any]]] = {key: [] for key in sections}
    for array in slot.reports.values():
        array.mem.fill(0)  # A segment with no values reports zeros, as in kernels.
    states, reports = _states(slot), _reports(slot, {n: a.mem for n, a in slot.reports.items()})
    for index, (x, shape) in enumerate(zip(_inputs(slot, source), slot.shapes, strict=True)):
        encoded: Any = dict.fromkeys(sections, np.zeros(0, np.int32))
        is_short = source.counts is not None or not x.size
        if x.size:
            x = x.view() if is_short else x.reshape(shape).view()
            x.flags.writeable = False
            params = slot.params(index, stage.get_params(states[index])[0])
            with np.errstate(over="ignore", invalid="ignore"):
                encoded = stage.encode(x, params)
            if isinstance(stage, AdaptiveStage):
                encoded, report = encoded
                _fill(reports[index], report)
        with _blamed(slot):
            declared = {key: section.outputs[index] for key, section in sections.items()}
            count = _check_outputs(encoded, declared, is_short)
        if COUNT in slot.node.sections:
            slot.counts.mem[index] = count
        for key, parts in outputs.items():
            part = np.ravel(encoded[key])
            missing = declared[key].size - part.size
            parts.append(np.pad(part, (0, missing)) if missing else part)
    for key, parts in outputs.items():
        with _blamed(slot):
            words = sections[key].pack(parts)
        if key in slot.node.children:
            slot.values(key).assign(words.view(sections[key].dtype))
            if not all(np.isfinite(part).all() for part in slot.values(key).parts()):
                slot.message.mem[wire.FORMAT_WORD] |= (
                    wire.VOID_FLAG
                )  # The next stage might hide it.
        else:
            slot.message.mem[slot.node.places[key]] = words


def decode(slot: StageSlot, targets: Sequence[Target]) -> None:
    if wire.is_void(slot.message.mem):
        return
    sections, decoded = _sections(slot), np.zeros(sum(slot.sizes), targets[0].values.dtype)
    outputs = {key: _read(slot, key) for key in sections}
    for index, (span, shape) in enumerate(zip(spans(slot.sizes), slot.shapes, strict=True)):
        if not slot.sizes[index]:
            continue
        encoded = {k: outputs[k][index].reshape(s.shapes[index]) for k, s in sections.items()}
        for key in (key for key, section in sections.items() if section.outputs[0].varies):
            encoded[key] = encoded[key].ravel()[: max(slot.counts.mem[index], 0)]
        own = {} if isinstance(slot.stage, AdaptiveStage) else slot.stage.get_params()[1]
        with np.errstate(over="ignore", invalid="ignore"):
            result = np.ravel(slot.stage.decode(encoded, slot.params(index, own), None, shape))
            if result.size != slot.sizes[index]:
                raise JariloValueError(
                    f"{slot.stage} decodes {result.size:,} values, not {slot.sizes[index]:,}"
                )
            decoded[span] = result
    if slot.node.shrinks and wire.is_shrunk(slot.message.mem):
        decoded = scaled(decoded, wire.HEADROOM)
    with np.errstate(over="ignore", invalid="ignore"):
        for values, weight in targets:
            if slot.stage.takes_integers:
                values.assign(decoded)
            else:
                values.add(decoded if weight == 1 else weight * decoded)


def update_state(slot: StageSlot, senders: Sequence[Mapping[str, NDArray[Any]]]) -> None:
    """Each sender's reports are flat, as in `slot.reports`."""
    stage = slot.stage
    assert isinstance(stage, AdaptiveStage)
    by_sender = [_reports(slot, sender) for sender in senders]
    for size, state, *reports in zip(slot.sizes, _states(slot), *by_sender, strict=True):
        merged = {
            name: mode.merge([own[name] for own in reports]) if reports[1:] else reports[0][name]
            for name, mode in stage.state_update_aggregation_modes.items()
        }
        if size:
            _fill(state, stage.update_state(state, merged))


def _inputs(slot: StageSlot, source: Segments) -> list[NDArray[Any]]:
    parts = source.parts()
    if slot.node.shrinks and max(map(peak_of, parts)) > np.finfo(slot.dtype).max / wire.HEADROOM:
        slot.message.mem[wire.FORMAT_WORD] |= wire.SHRUNK_FLAG
        return [part / wire.HEADROOM for part in parts]
    return parts


def _sections(slot: StageSlot) -> dict[str, Section]:
    return {key: section for key, section in slot.node.sections.items() if key not in (COUNT, GAIN)}


def _read(slot: StageSlot, key: str) -> Parts:
    if key in slot.node.children:
        return [part.copy() for part in slot.values(key).parts()]
    section = slot.node.sections[key]
    parts = section.unpack(slot.message.mem[slot.node.places[key]].copy())
    if isinstance(section, CodeSection) and section.width <= np.finfo(slot.dtype).nmant:
        return [part.astype(slot.dtype) for part in parts]
    return parts


def _states(slot: StageSlot) -> list[Tensors]:
    """Views of each segment's state."""
    if not isinstance(stage := slot.stage, AdaptiveStage):
        return [{} for _ in slot.shapes]
    shapes = [{n: np.shape(x) for n, x in stage.initial_state(s).items()} for s in slot.shapes]
    return _split({name: array.mem for name, array in slot.state.items()}, shapes)


def _reports(slot: StageSlot, flats: Mapping[str, NDArray[Any]]) -> list[Tensors]:
    if not isinstance(stage := slot.stage, AdaptiveStage):
        return []
    return _split(flats, [stage.report_shapes(shape) for shape in slot.shapes])


def _split(
    flats: Mapping[str, NDArray[Any]], shapes: Sequence[Mapping[str, Shape]]
) -> list[Tensors]:
    parts: list[Tensors] = [{} for _ in shapes]
    for name, flat in flats.items():
        places = spans([math.prod(own[name]) for own in shapes])
        for part, own, place in zip(parts, shapes, places, strict=True):
            part[name] = flat[place].reshape(own[name])
    return parts


def _fill(views: Tensors, values: Mapping[str, Any]) -> None:
    copies = {name: np.array(values[name]).reshape(view.shape) for name, view in views.items()}
    for name, view in views.items():
        view[...] = copies[name]


def _check_outputs(encoded: Any, declared: Mapping[str, Output], is_short: bool) -> int:
    """The length of those that vary."""
    if not isinstance(encoded, Mapping) or encoded.keys() != declared.keys():
        raise JariloValueError(f"encode must return a dictionary of {', '.join(declared)}")
    for key, output in declared.items():
        found = np.size(encoded[key])
        if found > output.size or (found < output.size and not (is_short or output.varies)):
            raise JariloValueError(
                f"{key} has {found:,} values, and `outputs` says {output.size:,}"
            )
    lengths = {np.size(encoded[key]) for key, output in declared.items() if output.varies}
    if len(lengths) > 1:
        raise JariloValueError("the outputs that vary must have one length")
    return max(lengths, default=0)


@contextmanager
def _blamed(slot: StageSlot) -> Iterator[None]:
    try:
        yield
    except JariloValueError as error:
        raise JariloValueError(f"stage {slot.stage}: {error}") from None
