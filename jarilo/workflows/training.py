"""TrainingWorkflow: turns a graph of units into a run with settings, a folder and a result."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from jarilo.cluster import signals
from jarilo.data import Dataset
from jarilo.data.preprocessing import Preprocessing
from jarilo.devices import Array, KernelDevice, open_device
from jarilo.errors import DivergenceError, GraphError, JariloTypeError, JariloValueError
from jarilo.graph import Unit
from jarilo.model import scaling, task, weights
from jarilo.notebook import History
from jarilo.profiling import Profile
from jarilo.storage import State, nest, unnest
from jarilo.units import FullBatchLoader, Layer, Snapshotter
from jarilo.units.control.progress import Progress
from jarilo.validation import integer
from jarilo.workflows.defaults import PRETRAINED_STEPS
from jarilo.workflows.loop import unused_settings
from jarilo.workflows.loop.training_graph import TrainingGraph
from jarilo.workflows.overview import observed
from jarilo.workflows.run import divergence, result, resuming, run_folder
from jarilo.workflows.run.profiled import profiled
from jarilo.workflows.run.tuned import initialize_tuned
from jarilo.workflows.settings import Settings
from jarilo.workflows.workers import agreement, rank_states
from jarilo.workflows.workers.replicas import Replicas, StopVote

logger = logging.getLogger("jarilo")


class TrainingWorkflow(TrainingGraph):
    """Define `create_workflow`, and `fit` builds the graph, runs it, saves it and reports.

    Weights pass from one `fit` to the next; the optimizer and the schedule start afresh.
    """

    def __init__(
        self, *, data: Dataset | None = None, name: str | None = None, **defaults: Any
    ) -> None:
        super().__init__(data=data, name=name, **defaults)
        self.result: dict[str, Any] = {}
        self.profile: Profile | None = None  # of the latest fit, if it was asked for
        self._identity: dict[str, Any] = {}
        self.precedent: State | None = None  # a run whose defaults hold, unless this one resumes
        self._given_defaults, self._given_keywords = unused_settings.named(defaults), set[str]()
        self._tuning: str | None = None
        self._stop_asked, self._winding_up = False, False
        self._vote: StopVote | None = None
        self._waiting_signal: Callable[[], int] | None = None

    def fit(
        self,
        inputs: ArrayLike | Dataset | None = None,
        targets: ArrayLike | None = None,
        *unnamed: NoReturn,
        validation: task.Held = None,
        test: task.Held = None,
        **settings: Any,
    ) -> History:
        """Train on arrays, a frame, a Dataset or the workflow's own data, and return the history.

        Without `targets`, the inputs are the targets. `validation` and `test` are pairs like them,
        or shares to hold out of the training data. A fit that is refused, or that diverges, leaves
        the model as it was. Under mpiexec or srun, all ranks call it, and train together.
        """
        if unnamed:
            raise JariloTypeError("after inputs and targets, fit takes keywords, such as epochs=3")
        chosen = self.defaults.override(settings)
        self._given_keywords = unused_settings.named(settings)
        self.group = group = agreement.group_for(chosen)
        with nullcontext() if group is None else group.guard():
            model: dict[str, Any] = {"encoding": self.encoding, "width": self._input_width()}
            held = validation, test
            given = task.as_dataset(inputs, targets, *held, self.data, seed=chosen.seed, **model)
            data = self._chosen_data(given)
            chosen = chosen if group is None else agreement.seated(chosen, group)
            with run_folder.claimed(chosen.out if self.is_reporter else None):
                self._fit(data, chosen)
            if group is not None:
                group.share(None)  # No rank goes on before the files are there.
        return History(self.decision.history)

    def _input_width(self) -> int:
        """How many values a sample has, or 0 if the data decide that."""
        return 0

    @property
    def is_reporter(self) -> bool:
        """Whether this process is the one that reports and writes: alone, or rank 0."""
        return self.group is None or self.group.rank == 0

    def link_loader(self, *parents: Unit) -> FullBatchLoader:
        self.encoding = scaling.restated(self.encoding, self._data)
        return super().link_loader(*parents)

    # Ending early

    def stop(self) -> None:
        """End training after the present step. The weights are still judged and saved.

        If only some of the workers call it, all of them make one more step.
        """
        self._stop_asked = True

    def run(self) -> None:
        """However the loop is left, the history and the snapshot end with the final weights."""
        self._stop_asked, self._winding_up = False, False
        self._vote = None if self.group is None else StopVote(self.group)
        super().run()
        if self._vote is not None:
            self._vote.close()
        if not self.decision.is_up_to_date:
            self._wind_up()

    def _ends_before(self, unit: Unit) -> bool:
        if unit is not self.loader or self._winding_up:
            return False
        is_over = self._stop_asked or bool(self.decision.complete)
        number = 0 if self._waiting_signal is None else self._waiting_signal()
        is_signalled = bool(number)
        if self._vote is not None:
            is_over = self._vote.carries(is_over, is_signalled)
            is_signalled = self._vote.is_signalled
        if is_signalled and not is_over and self.units_of(Snapshotter)[0].can_save:
            self._break_off(number)
        return is_over

    def _break_off(self, number: int) -> NoReturn:
        """Unlike `stop`, this judges nothing, so a resumed run is as one that was never stopped."""
        if self._vote is not None and self.group is not None:
            self._vote.close()
            number = max(self.group.share(number))
        for snapshotter in self.units_of(Snapshotter):
            if not snapshotter.is_due:  # Otherwise it has just saved.
                snapshotter.save()
        raise signals.Interrupted(
            number, f"step {self.loader.step} is saved in {self.settings.out}: go on with --resume"
        )

    def _wind_up(self) -> None:
        decision, self._winding_up = self.decision, True
        decision.cut_short()
        if decision.is_up_to_date:  # There is no set to judge, so the loop does not run again.
            for unit in (*self.units_of(Snapshotter), *self.units_of(Progress)):
                unit.run()
        # Whatever left the loop may do so again on each minibatch.
        while not decision.is_up_to_date:
            decision.complete <<= False
            judged = decision.run_count
            super().run()
            if decision.run_count == judged:
                raise GraphError(f"{self.label} reaches end_point without {decision.label}")

    # Snapshots

    def state(self) -> State:
        divergence.check_weights(self)
        run = {"run": {**self._identity, **self._tensors()}, "plan": self._plan()}
        return {**self._model_state(), **run, **nest("units", super().state())}

    def restore(self, state: Mapping[str, Any]) -> None:
        run_folder.check_same(state["run"], self._tensors())
        super().restore(unnest("units", state))
        if name := weights.first_not_finite(self._learnt()):
            raise JariloValueError(f"the saved {name} is not finite")
        for change in run_folder.differences(state["plan"], self._plan()):
            if self.is_reporter:
                logger.warning("Going on although %s", change)

    def _model_state(self) -> State:
        encoding = {} if self.encoding is None else self.encoding.state()
        past = {"fits": self._finished_fits, "earlier_steps": self._earlier_steps}
        return {**past, **nest("encoding", encoding)}

    def _adopt(self, saved: Mapping[str, Any]) -> None:
        """Take back the `_model_state`, which is needed before the graph is built."""
        self._finished_fits = integer("the saved fits", saved["fits"], least=0)
        unknown = PRETRAINED_STEPS if self._finished_fits else 0  # in release 0.1
        steps = saved.get("earlier_steps", unknown)
        self._earlier_steps = integer("the saved earlier_steps", steps, least=0)
        encoding = unnest("encoding", saved)
        self.encoding = Preprocessing.from_state(encoding) if encoding else None

    def _learnt(self) -> dict[str, Array]:
        return weights.learnt(self.units_of(Layer))

    def _tensors(self) -> dict[str, list[str]]:
        frozen = [layer.label for layer in self.units_of(Layer) if layer.frozen]
        return {"parameters": list(self.parameters()), "frozen_layers": frozen}

    def _plan(self) -> dict[str, float | str | None]:
        """What a resumed run may change."""
        settings = self.settings
        rates = {"lr": settings.rate, "weights_decay": settings.decay}
        others = {"momentum": settings.momentum, "max_grad_norm": settings.max_grad_norm}
        others["most_warmup"] = getattr(settings.schedule, "most_warmup", None)
        return {"steps": self.total_steps, **rates, **others, "tuning": self._tuning}

    # The stages of a fit

    def _fit(self, data: Dataset, settings: Settings) -> None:
        with self._undone_by(DivergenceError):
            with self._undone_by(BaseException):
                self._start(data, settings)
            self.result, self.defaults = {}, self.defaults.override({"dtype": settings.dtype})
            deferring = nullcontext() if settings.out is None else signals.deferred()
            with deferring as self._waiting_signal:
                if not self.decision.complete:
                    self._train()
                self.result = result.report(self.decision, list(self.parameters().values()))
                self._finished_fits += 1
                self._earlier_steps += self.loader.step
                if settings.out is not None and self.is_reporter:
                    run_folder.write_result(settings.out, self.result)

    def _start(self, data: Dataset, settings: Settings) -> None:
        """All that may refuse the run comes before anything is written."""
        group, saved = self.group, None
        if self.is_reporter:
            saved = run_folder.saved_run(settings, has_fitted=self._finished_fits > 0)
        device = open_device(settings.backend)
        self._identity = run_folder.identity(settings, data)
        if group is not None:
            terms = agreement.terms(settings, data) | self._identity
            agreement.check_agreed(group, run_folder.worded(terms))
            saved = rank_states.deal(group, saved)
        action = f"resume {settings.out}"
        if saved is not None:
            with run_folder.reading_snapshot(action):
                if "run" not in saved:
                    raise JariloValueError("the snapshot holds a model, but no run")
                if former := run_folder.former_data(saved, data):
                    resuming.reshape_input(self, data.input_shape, former.input_shape)
                    data, self._identity = former, run_folder.identity(settings, former)
                run_folder.check_same(saved["run"], self._identity)
                self._adopt(saved)
        if like := saved or self.precedent:
            with run_folder.reading_snapshot(action):
                settings = resuming.settings_for(
                    settings, like["plan"], len(data.train), lambda x: self._completed(x, data).rate
                )
        former_encoding = self.encoding
        self._wire(data, settings, resuming=saved is not None)
        self._check_settings_used()
        if like:
            with run_folder.reading_snapshot(action):
                resuming.keep_rule(self, like)
                if saved is None:
                    resuming.keep_stages(self, like)
        if settings.progress:
            progress = Progress(self, self.decision, steps=self.total_steps)
            self._created.append(progress.link_from(self.decision))
        if settings.progress and self.is_reporter and isinstance(device, KernelDevice):
            logger.info("Preparing kernels. Those that are not cached yet take a while to build.")
        if group is not None:
            agreement.check_agreed(group, agreement.graph_terms(self))
        self._tuning, self.profile = initialize_tuned(self, device), None
        if saved is not None:
            with run_folder.reading_snapshot(action):
                scaling.check_resumable(former_encoding, self.encoding)
                self._resume(saved)
        if group is not None:
            Replicas(self, group).start(is_resumed=saved is not None)
        if settings.out is not None and self.is_reporter:
            run_folder.begin(settings.out, self.units_of(Snapshotter)[0], saved)

    def _check_settings_used(self) -> None:
        unused_settings.check(self, self._given_defaults, self._given_keywords)

    def _resume(self, saved: State) -> None:
        own, note = rank_states.own_part(self, saved)
        self.restore(own)
        if note and self.is_reporter:
            logger.warning("%s", note)

    def _train(self) -> None:
        self._devices = str(self.device)
        if self.group is not None:
            self._devices = agreement.describe(self.group, self._devices)
        if self.settings.progress and self.is_reporter:
            self._announce()
        display = next(iter(self.units_of(Progress)), nullcontext())
        # Overflow is reported once, as divergence, and not by every numpy call that meets it.
        with observed(self), np.errstate(over="ignore", invalid="ignore"):
            try:
                with profiled(self) as self.profile, display:
                    self.run()
                divergence.check_weights(self, self.group)
            except DivergenceError as error:
                self._winding_up = True  # The loop is to heed no vote and no signal.
                if self.settings.out is not None and self.is_reporter:
                    run_folder.abandon(self.settings.out, self.decision)
                if cause := divergence.explain(self, error, super().run):
                    raise DivergenceError(cause) from error
                raise

    def _announce(self) -> None:
        out, done = self.settings.out, self.loader.step
        start = f"Resuming after step {done}" if done else "Training"
        kept = "nothing is saved" if out is None else f"saving to {out}"
        logger.info("%s on %s; %s.", start, self._devices, kept)

    @contextmanager
    def _undone_by(self, failure: type[BaseException]) -> Iterator[None]:
        """After this kind of failure, the model is as it was before."""
        values = self._carried | weights.copy(self._learnt())
        former = self.defaults, self.settings, self.encoding, self.result
        past = self._finished_fits, self._earlier_steps
        try:
            yield
        except failure:
            self.defaults, self.settings, self.encoding, self.result = former
            self._finished_fits, self._earlier_steps = past
            weights.put(self._learnt(), values)
            for layer in self.units_of(Layer):
                layer.device = None  # Its kernels were bound to the values that are gone.
            raise
