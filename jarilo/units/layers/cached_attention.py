"""What takes an Attention's place while a net generates."""

from jarilo.devices import Shape
from jarilo.graph import Workflow
from jarilo.ops import attention_cache
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.join import Join
from jarilo.units.layers.layer import Packed
from jarilo.units.layers.sequences import Sequences


class CachedAttention(Join, abstract=True, fuses=Fuses.MEMORY):
    """For one sequence, whose earlier tokens are in the `cache`. It is never trained or saved."""

    packed = Packed.ONLY
    sequences: Sequences

    def __init__(self, workflow: Workflow, *, cache: attention_cache.Cache, name: str) -> None:
        super().__init__(workflow, name=name)
        self.cache = cache

    def output_shape(self) -> Shape:
        return self.inputs[0].shape

    def numpy_run(self) -> None:
        self._attention().compute()

    def kernel_init(self) -> None:
        self.launches = self._attention().plan(self.kernel_device)

    def _attention(self) -> attention_cache.CachedAttention:
        (queries, keys, values), tokens = self.inputs, self.sequences
        return attention_cache.CachedAttention(
            queries, keys, values, self.output, self.cache, tokens.first, tokens.count
        )
