"""Pipeline: a tree planned on a device, around one message in that device's memory."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.planning import on_host
from jarilo.compression.planning.layout import Layout, Node
from jarilo.compression.planning.on_host import StageSlot, initial_state
from jarilo.compression.planning.tail import Tail
from jarilo.compression.slots.passes import Extent, KernelPasses, Passes
from jarilo.compression.slots.segments import Replaced, Segments, Target
from jarilo.compression.slots.slot import GAIN
from jarilo.compression.stage import AdaptiveStage
from jarilo.compression.wire.message import Words, is_void
from jarilo.devices import Array, Device, KernelDevice, Launch

# Given the launches of a node and its children, it returns those to run in their place.
Wrapper = Callable[[Node, list[Launch]], list[Launch]]


class Pipeline:
    """Its methods plan: each returns launches, which a feedback rule or a Codec puts in order.

    `state` is that of the adaptive stages. To decode another sender's message, `write` it and
    run the same launches.
    """

    def __init__(
        self,
        layout: Layout,
        device: Device,
        state: Mapping[str, Array] | None = None,
        *,
        wrap: Wrapper = lambda node, launches: launches,
    ) -> None:
        self.layout, self.device, self._wrap = layout, device, wrap
        self.message = Array.zeros(layout.words, np.uint32)
        self.state = initial_state(layout) if state is None else state
        extent = Extent(layout.header_words, layout.lengths.stop, layout.payload_bits)
        self.passes = Passes(self.message, extent)
        if isinstance(device, KernelDevice):
            self.passes = KernelPasses(self.message, extent, device, layout.dtype)
        self._slots = {
            node.index: StageSlot(node, self.passes, device, self.state)
            for node in layout.nodes
            if node.sections
        }
        self._spares: dict[int, Segments] = {}
        self._inspected: Node | None = None  # of the encoding that is being planned
        self._tail = Tail(layout, self.message, device) if layout.varies else None

    def read(self) -> Words:
        """The message as it is sent. This waits for the device."""
        return self.message.numpy() if self._tail is None else self._tail.read()

    def write(self, words: Words) -> None:
        """Take a message that `layout.check` has passed."""
        (self.message.assign if self._tail is None else self._tail.write)(words)

    def slot(self, node: Node) -> StageSlot:
        return self._slots[node.index]

    def set_seed(self, seed: int, sender: int = 0) -> None:
        """Write the header's fixed words. Encoding needs them."""
        header = self.layout.header(seed, sender).words()
        self.message.view(0, header.shape).assign(header)

    def encode(self, source: Segments, sent: Array, *, plus: Array | None = None) -> list[Launch]:
        """Make the message of `source`, or move that into the flat `plus` and encode the sum.

        `sent` counts messages, bytes and payload bits. Its first count is the message's step.
        """
        self._inspected = self._inspected_node() if plus is None else None
        inspection = self.passes.inspect(source, plus) if self._inspected is None else []
        if plus is None:
            launches = self._encode(self.layout.root, source)
        else:  # On a CPU, memory that was just read is the cheapest to write.
            launches = self.passes.clear(source, plus)
            launches += self._encode(self.layout.root, source.twin(plus))
        if self._tail is not None:
            launches = [self._tail.blank, *launches, *self._tail.measure(sent)]
        return [*self.passes.begin(sent), *inspection, *launches, *self.passes.seal()]

    def clear(self, values: Segments) -> list[Launch]:
        """Zero `values`, or make them NaN if the message is void."""
        return self.passes.clear(values)

    def decode(self, *targets: Target) -> list[Launch]:
        """Add what the message decodes to, times each target's weight, unless it is void."""
        return self._decode(self.layout.root, targets)

    # Decoding a sum of messages that have one seed and step

    @property
    def summand(self) -> Segments | None:
        """What the leading stages that commute with sum leave, if there are any such."""
        path = self._linear_path()
        return self._slots[path[-1][0].index].values(path[-1][1]) if path else None

    @property
    def is_summable(self) -> bool:
        """Whether `summand` is the message's whole payload."""
        return len(self._linear_path()) == len(self.layout.nodes)

    def decode_before_sum(self, *targets: Target) -> list[Launch]:
        """Add this message's `summand` to targets of that form."""
        node, key = self._linear_path()[-1]
        if key in node.children:
            return self._decode(node.children[key], targets)
        return self.passes.add(self._slots[node.index].values(key), targets)

    def decode_after_sum(self, *targets: Target) -> list[Launch]:
        """Decode what `summand` holds, which the caller has replaced by the senders' sum."""
        return self._decode(self.layout.root, targets, last=self._linear_path()[-1][0])

    def _linear_path(self) -> list[tuple[Node, str]]:
        path: list[tuple[Node, str]] = []
        node: Node | None = self.layout.root
        while node is not None and (key := node.linear_output):
            path.append((node, key))
            node = node.children.get(key)
        return path

    # Adaptive stages

    def update_state(self) -> list[Launch]:
        """Follow the reports of the last encoding, unless its message is void."""

        def on_the_host(slot: StageSlot) -> None:
            if not is_void(self.message.mem):
                on_host.update_state(slot, [{n: a.numpy() for n, a in slot.reports.items()}])

        launches: list[Launch] = []
        for slot in self._slots.values():
            if isinstance(stage := slot.stage, AdaptiveStage):
                in_kernels = self._runs_kernels(slot.node)
                launches += stage.plan_update(slot) if in_kernels else [partial(on_the_host, slot)]
        return launches

    def reports(self) -> NDArray[Any]:
        """Those of the last encoding, end to end. This and `merge_state` act at once."""
        arrays = [array for slot in self._slots.values() for array in slot.reports.values()]
        return np.concatenate([np.zeros(0, self.layout.dtype), *(a.numpy() for a in arrays)])

    def merge_state(self, reports: Sequence[NDArray[Any]]) -> None:
        """Follow the `reports` of all senders, in place of `update_state`."""
        start = 0
        for slot in self._slots.values():
            if isinstance(slot.stage, AdaptiveStage):
                places = {n: slice(start, start := start + a.size) for n, a in slot.reports.items()}
                on_host.update_state(slot, [{n: r[p] for n, p in places.items()} for r in reports])

    # The walk over the tree

    def _encode(self, node: Node, source: Segments, used: Array | None = None) -> list[Launch]:
        """If each segment of `source` ends in zeros, `used` counts the values before those."""
        if not node.sections:
            return []
        slot, given, launches = self._slots[node.index], source, list[Launch]()
        if self._needs_joining(node, source):
            given = self._spare(node)
            launches += self.passes.join(source, given)
        counts = {key: self._counts_of(slot, key, source) for key in node.children}
        for key, child in node.children.items():
            if counts[key] is not None and not child.stage.takes_integers:
                launches += self.clear(slot.values(key))
        if self._runs_kernels(node):
            launches += node.stage.plan_encode(slot, given)
        else:
            launches.append(partial(on_host.encode, slot, given))
        if node is self._inspected and node.stage.inspected_output:
            launches += self.passes.inspect(slot.values(node.stage.inspected_output))
        for key, child in node.children.items():
            left, count = slot.values(key), counts[key]
            if used is not None and node.stage.reach:
                count = Array.zeros(used.size, np.int32)
                launches += self.passes.widen(used, left, node.stage.reach, count)
            if count is not None and child.stage.any_length:
                left, shortening = self.passes.shorten(left, count)
                launches += shortening
            launches += self._encode(child, left, count)
        if GAIN in node.sections:
            launches += self._decode_to_spare(node)
            launches += self.passes.fit(source, self._spare(node), slot.values(GAIN))
        return self._wrap(node, launches)

    def _decode(
        self, node: Node, targets: Sequence[Target], last: Node | None = None
    ) -> list[Launch]:
        if not node.sections:
            return []
        has_gain = GAIN in node.sections
        if not has_gain and not any(self._needs_joining(node, t.values) for t in targets):
            return self._wrap(node, self._decode_stage(node, targets, last))
        gains = self._slots[node.index].values(GAIN) if has_gain else None
        adding = self.passes.add(self._spare(node), targets, gains)
        return self._wrap(node, [*self._decode_to_spare(node, last), *adding])

    def _decode_to_spare(self, node: Node, last: Node | None = None) -> list[Launch]:
        return self._decode_stage(node, [Replaced(self._spare(node))], last)

    def _decode_stage(
        self, node: Node, targets: Sequence[Target], last: Node | None
    ) -> list[Launch]:
        slot, launches = self._slots[node.index], list[Launch]()
        for key, child in node.children.items() if node is not last else ():
            kind = Target if child.stage.takes_integers else Replaced
            launches += self._decode(child, [kind(slot.values(key))], last)
        can_replace = self._runs_kernels(node) and node.stage.can_replace
        if isinstance(targets[0], Replaced) and not can_replace:
            launches += self.clear(targets[0].values)
            targets = [Target(*target) for target in targets]
        if self._runs_kernels(node):
            return [*launches, *node.stage.plan_decode(slot, targets)]
        return [*launches, partial(on_host.decode, slot, targets)]

    def _inspected_node(self) -> Node | None:
        """The deepest stage whose `inspected_output` shows whether the whole input is finite."""
        found: Node | None = None
        node: Node | None = self.layout.root
        while node and node.sections and self._runs_kernels(node) and node.stage.inspected_output:
            found, node = node, node.children.get(node.stage.inspected_output)
        return found

    def _counts_of(self, slot: StageSlot, key: str, source: Segments) -> Array | None:
        """How much of an output is in use, if not all."""
        if slot.node.sections[key].outputs[0].varies:
            return slot.counts
        return source.counts if key == slot.stage.compressible_tensors_keys[-1] else None

    def _runs_kernels(self, node: Node) -> bool:
        return isinstance(self.device, KernelDevice) and node.stage.has_kernels

    def _needs_joining(self, node: Node, values: Segments) -> bool:
        return values.has_seams and self._runs_kernels(node) and not node.stage.reads_joined

    def _spare(self, node: Node) -> Segments:
        """Scratch memory in the form of the node's input."""
        if node.index not in self._spares:
            self._spares[node.index] = Segments.zeros(node.sizes, self.layout.dtype, self.device)
        return self._spares[node.index]
