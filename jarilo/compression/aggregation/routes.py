"""Routes: the ways from the workers' values to the sum of their messages. These need no network."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from jarilo.compression.aggregation.adaptation import Adaptation
from jarilo.compression.aggregation.feedback import Rule
from jarilo.compression.aggregation.mailbox import Mailbox, Site, layout_for
from jarilo.compression.planning.segments import Segments
from jarilo.compression.planning.slot import Replaced, Target
from jarilo.compression.tree import Tree
from jarilo.devices import Array, Launch


def pause() -> None:
    """Among launches: a transfer has begun, so do other work before going on."""


class Load(NamedTuple):
    """What a route carries. The `values` are those of each worker of this process."""

    tree: Tree
    rule: Rule
    values: Sequence[Segments]
    total: Segments
    seed: int

    def mailbox(self, site: Site, *, in_unison: bool = True) -> Mailbox:
        layout = layout_for(self.tree, self.values[0], contracts=self.rule.contracts)
        return Mailbox(layout, self.values, site, self.seed, in_unison=in_unison)


class Route:
    """A subclass fills four lists of launches, of which the first two may hold pauses.

    `encoding` makes the messages and the rule's echo, and `transfer` brings the other ranks'. By
    the end of `decoding` their sum is in the total. `closing` comes after the step's last check.
    """

    name: ClassVar[str]
    decodes_apart: ClassVar[bool] = False  # Whether nothing but `decoding` touches the total.

    def __init__(self, load: Load, site: Site) -> None:
        self.load, self.site = load, site
        self.mailboxes: list[Mailbox] = []  # all whose messages are sent
        self.adaptations: dict[str, Adaptation] = {}  # by the prefix of their state's names
        self.memory: dict[str, Array] = {}  # this rank's own
        self.unsent_bytes = 0  # of the messages of a step
        self.encoding: list[Launch] = []
        self.transfer: list[Launch] = []
        self.decoding: list[Launch] = []
        self.closing: list[Launch] = []

    def _use(self, *mailboxes: Mailbox, adapts_alone: bool = False) -> None:
        self.mailboxes += mailboxes
        self.adaptations["codec"] = Adaptation(mailboxes, self.site, alone=adapts_alone)


class Simulated(Route):
    """Several workers in this process: each message is decoded where it was made."""

    name = "local"

    def __init__(self, load: Load, site: Site) -> None:
        super().__init__(load, site)
        self._use(mailbox := load.mailbox(site, in_unison=False))
        for worker, pipeline in enumerate(mailbox.pipelines):
            total = (Target if worker else Replaced)(load.total)
            self.encoding += mailbox.encode(worker)
            self.encoding += load.rule.echo(pipeline, load.values[worker], total)


class Alone(Route):
    """A lone worker, whose total is its values. Ranks take it with tensors that have no values."""

    name, decodes_apart = "local", True

    def __init__(self, load: Load, site: Site) -> None:
        super().__init__(load, site)
        self._use(mailbox := load.mailbox(site))
        (pipeline,), (values,) = mailbox.pipelines, load.values
        self.encoding = [*mailbox.encode(), *load.rule.echo(pipeline, values)]
        if not load.rule.echoes_message:
            self.decoding = pipeline.decode(Replaced(values))
        if site.group is not None:
            self.unsent_bytes = pipeline.message.nbytes


class InPlace(Route):
    """All of a lone worker's error feedback, in half the passes, for a codec that only selects.

    Its decoder cannot overflow, so the step is known to be sound once the message is.
    """

    name = "local"

    def __init__(self, load: Load, site: Site, residual: Array) -> None:
        super().__init__(load, site)
        self._use(mailbox := load.mailbox(site))
        (pipeline,), (values,) = mailbox.pipelines, load.values
        self.encoding = [
            *mailbox.encode(plus=residual),
            *pipeline.decode(Target(values), Target(values.twin(residual), weight=-1.0)),
        ]
