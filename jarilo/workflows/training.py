"""TrainingWorkflow: a graph of units that `fit` runs with settings, a folder and a result."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NoReturn

from numpy.typing import ArrayLike

from jarilo.data import Dataset
from jarilo.data.preprocessing import Preprocessing
from jarilo.errors import JariloTypeError
from jarilo.graph import Unit
from jarilo.model import user_data
from jarilo.notebook import History
from jarilo.profiling import Profile
from jarilo.storage import State
from jarilo.workflows.loop import graph_checks
from jarilo.workflows.loop.training_graph import TrainingGraph, given
from jarilo.workflows.run import run_folder
from jarilo.workflows.run.run import Run
from jarilo.workflows.workers import agreement


class TrainingWorkflow(TrainingGraph):
    """Define `create_workflow`, and `fit` builds the graph, runs it, saves it and reports.

    Weights pass from one `fit` to the next; the optimizer and the schedule start afresh.
    """

    def __init__(
        self, *, data: Dataset | None = None, name: str | None = None, **defaults: Any
    ) -> None:
        super().__init__(data=data, name=name, **defaults)
        self.precedent: State | None = None  # a run whose defaults hold, unless this one resumes
        self._fit = Run(self)

    @property
    def encoding(self) -> Preprocessing | None:
        return self.model.encoding

    @property
    def profile(self) -> Profile | None:
        """That of the latest fit, if it was asked for."""
        return self._fit.profile

    def fit(
        self,
        inputs: Any = None,
        targets: Any = None,
        *unnamed: NoReturn,
        validation: user_data.Held = None,
        test: user_data.Held = None,
        sample_weight: ArrayLike | None = None,
        **settings: Any,
    ) -> History:
        """Train on arrays, a frame, a Dataset or the workflow's own data, and return the history.

        Without `targets`, the inputs are the targets. `validation` and `test` are pairs like them,
        or shares to hold out of the training data. A fit that is refused, or that diverges, leaves
        the model as it was. Under mpiexec or srun, all ranks call it, and train together.
        """
        if unnamed:
            raise JariloTypeError("after inputs and targets, fit takes keywords, such as epochs=3")
        chosen, self.given_keywords = self.defaults.override(settings), given(settings)
        self.group = group = agreement.group_for(chosen)
        with nullcontext() if group is None else group.guard():
            data = self.checked_data(
                user_data.as_dataset(
                    *(inputs, targets, validation, test, self.data),
                    sample_weight=sample_weight,
                    seed=chosen.seed,
                    encoding=self.encoding,
                    sources=self.model.sources,
                )
            )
            chosen = chosen if group is None else agreement.seated(chosen, group)
            with run_folder.locked(chosen.out if self.is_reporter else None):
                self._fit = Run(self, self.precedent)
                self._fit.fit(data, chosen)
            if group is not None:
                group.share(None)  # No rank goes on before the files are there.
        return History(self.decision.history)

    def build(self, data: Dataset | None = None, **settings: Any) -> None:
        """Wire the training graph, without a device. `fit` does this itself."""
        self.group, self.given_keywords = None, given(settings)
        self.wire(self.checked_data(data), self.defaults.override(settings))
        graph_checks.check(self)

    def stop(self) -> None:
        """End training after the present step. The weights are still evaluated and saved.

        If only some of the workers call it, all of them make one more step.
        """
        self._fit.stopping.is_asked = True

    def run(self) -> None:
        self._fit.stopping.run()

    def state(self) -> State:
        return self._fit.state()

    def restore(self, state: Mapping[str, Any]) -> None:
        self._fit.restore(state)

    def _ends_before(self, unit: Unit) -> bool:
        return self._fit.stopping.ends_before(unit)
