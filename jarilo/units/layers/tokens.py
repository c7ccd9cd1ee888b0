"""The first layer of a transformer: from padded ids to packed vectors."""

import numpy as np

from jarilo.devices import Array, Program, Shape
from jarilo.errors import GraphError, JariloValueError
from jarilo.units.layers.declarations import buffer
from jarilo.units.layers.embedding import Embedding, GDEmbedding
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.sequences import Sequences


class TokenEmbedding(Embedding, saved_as="TokenEmbedding", fuses=Fuses.MEMORY):
    """An Embedding for ids of (batch, longest), in which -1 is padding. Its output is packed.

    So padding costs the later layers no time, and changes no result.
    """

    least_id = -1
    ids: Array = buffer(lambda layer: layer.input.shape, dtype=np.int32)  # without the padding
    sequences: Sequences

    def link_inputs(self, sources: tuple[Layer, ...]) -> None:
        super().link_inputs(sources)
        self.sequences = Sequences()

    def output_shape(self) -> Shape:
        if len(self.input.shape) != 2:
            raise JariloValueError(f"it takes ids of (batch, longest), not {self.input.shape}")
        return super().output_shape()

    def prepare(self) -> None:
        if not self.sources:
            raise GraphError("packed tokens are not wired by hand: use a StandardWorkflow")
        super().prepare()
        self.sequences.allocate(self.input.shape)

    def numpy_run(self) -> None:
        self.check_values(given := self.input.mem)
        is_token = given >= 0
        is_token[self.minibatch.rows_in_use(len(given)) :] = False
        self.sequences.assign(is_token)
        self.sequences.tokens(self.ids)[:] = given[is_token]
        self.sequences.tokens(self.output)[:] = self.weights.mem[given[is_token]]

    def kernel_init(self) -> None:
        program, found = Program(self.kernel_device, "tokens"), self.sequences
        lengths, (rows, longest) = Array.zeros(self.input.shape[0], np.int32), self.input.shape
        shared, groups = (self.input, lengths, rows, longest), program.groups_for(rows)
        results = self.ids, found.count, found.starts, found.positions, found.places
        self.launches = [
            program.plan("count_tokens", *shared, self.minibatch.valid_rows, groups=groups),
            program.plan("pack", *shared, found.first, *results, groups=groups),
            self.plan_look_up(self.ids),
        ]


class GDTokenEmbedding(GDEmbedding, of=TokenEmbedding, fuses=Fuses.MEMORY):
    from_forward = (*GDEmbedding.from_forward, "minibatch")
    ids: Array

    def looked_up(self) -> Array:
        return self.ids
