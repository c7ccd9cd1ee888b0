"""compare: checks and rehearses every codec, and then trains with each for each seed."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jarilo import validation
from jarilo.compression import feedback as rules
from jarilo.compression.chain import Chain
from jarilo.errors import DivergenceError, JariloTypeError, JariloValueError
from jarilo.storage import write_atomically
from jarilo.workflows.comparison import folder
from jarilo.workflows.comparison.rows import Row, Run
from jarilo.workflows.comparison.table import Comparison
from jarilo.workflows.settings import COMPRESSOR_OPTIONS, Settings
from jarilo.workflows.training import TrainingWorkflow

DEFAULT_SEEDS = 3

logger = logging.getLogger("jarilo")


def compare(
    make_workflow: Callable[[], TrainingWorkflow],
    codecs: Sequence[str],
    *,
    seeds: int = DEFAULT_SEEDS,
    **settings: Any,
) -> Comparison:
    """Train a new workflow for each codec and each of `seeds` seeds, which count up from `seed`.

    A codec is a spec or "none", and may name its own feedback rule: "topk(0.01) with ef21".
    `settings` are those of `fit`. `out` gets the table and a folder for each run.
    """
    if isinstance(codecs, str) or not isinstance(codecs, Sequence) or not codecs:
        raise JariloTypeError(f"codecs must be a list of one or more specs, not {codecs!r}")
    if "compress" in settings:
        raise JariloTypeError("compare takes a list of codecs in place of compress")
    runner = _Runner(make_workflow, settings)
    shared = runner.shared
    all_seeds = range(shared.seed, shared.seed + validation.integer("seeds", seeds))
    shared.override({"seed": all_seeds[-1]})
    rows = _rows_for(codecs, shared)
    runner.check_folder()
    for row in rows:
        runner.rehearse(row)
    runner.claim_folder()
    # Seed by seed, so that a machine's changing load falls on all codecs alike.
    runs = [(row, seed) for seed in all_seeds for row in rows]
    for number, (row, seed) in enumerate(runs, start=1):
        runner.say(f"Run {number} of {len(runs)}: {row.label}, seed {seed}.")
        runner.train(row, seed)
    comparison = Comparison(rows)
    if runner.out is not None:
        write_atomically(runner.out / folder.TABLE, comparison.markdown().encode())
    return comparison


def _rows_for(codecs: Sequence[str], shared: Settings) -> list[Row]:
    rows: list[Row] = []
    for text in codecs:
        if not isinstance(text, str):
            raise JariloTypeError(f'a codec is a spec such as "topk(0.01)" or "none", not {text!r}')
        spec, *own = re.split(r"\s+with\b\s*", text.strip(), maxsplit=1)
        chosen = shared.override({"compress": spec, "feedback": own[0] if own else shared.feedback})
        if chosen.compress is not None:
            row = Row(chosen.compress, rules.resolve(chosen.feedback, Chain(chosen.compress)))
        elif own and chosen.feedback not in ("auto", "none"):
            raise JariloValueError(f"feedback {chosen.feedback} needs a codec, not none")
        else:
            row = Row("none", "none")
        if row in rows:
            raise JariloValueError(f"{row.label} is listed twice")
        rows.append(row)
    return rows


class _Runner:
    def __init__(self, make: Callable[[], TrainingWorkflow], settings: dict[str, Any]) -> None:
        if not callable(make):
            raise JariloTypeError(f"compare takes a function that makes a workflow, not {make!r}")
        self._make, self._given = make, settings
        self._latest: TrainingWorkflow | None = None
        self.shared = self._new_workflow().defaults.override(settings)
        self.out = None if self.shared.out is None else Path(self.shared.out)

    def say(self, news: str) -> None:
        if self.shared.progress:
            logger.info("%s", news)

    def check_folder(self) -> None:
        shared = self.shared
        if self.out is not None:
            folder.check(self.out, folder.shared_settings(shared), resume=shared.resume)
        elif shared.resume or shared.snapshot_every:
            asked = "resume" if shared.resume else "snapshot_every"
            raise JariloValueError(f"{asked} needs out, the folder of the comparison")

    def claim_folder(self) -> None:
        if self.out is not None:
            folder.claim(self.out, folder.shared_settings(self.shared))

    def rehearse(self, row: Row) -> None:
        """Two steps meet whatever would refuse the codec, and build its kernels off the clock."""
        self.say(f"Preparing {row.label}.")
        settings = self._settings_for(row) | {"steps": 2, "progress": False}
        settings |= {"out": None, "resume": False, "snapshot_every": None}
        settings.pop("epochs", None)
        if self.shared.dense_steps and row.codec != "none":
            settings["dense_steps"] = 1
        with suppress(DivergenceError):
            self._new_workflow().fit(**settings)

    def train(self, row: Row, seed: int) -> None:
        """A run that had finished is only read again, which also checks its net and its data."""
        out = None if self.out is None else folder.of_run(self.out, row, seed)
        cause = None if out is None else folder.divergence(out)
        if cause is None:
            resume = self.shared.resume and out is not None and out.exists()
            settings = self._settings_for(row) | {"seed": seed, "out": out, "resume": resume}
            workflow = self._new_workflow()
            try:
                workflow.fit(**settings)
            except DivergenceError as error:
                cause = str(error)
                if out is not None:
                    write_atomically(out / folder.DIVERGED, f"{cause}\n".encode())
            else:
                row.runs.append(Run.of(workflow))
                return
        row.diverged[seed] = cause
        logger.warning("%s diverged with seed %d: %s", row.label, seed, cause)

    def _settings_for(self, row: Row) -> dict[str, Any]:
        unused = dict.fromkeys(COMPRESSOR_OPTIONS) if row.codec == "none" else {}
        return {**self._given, "compress": row.codec, "feedback": row.feedback, **unused}

    def _new_workflow(self) -> TrainingWorkflow:
        workflow = self._make()
        if not isinstance(workflow, TrainingWorkflow):
            raise JariloTypeError(f"only a TrainingWorkflow can be compared, not {workflow!r}")
        if workflow is self._latest:
            raise JariloValueError("each run needs a new workflow, but the same one came twice")
        self._latest = workflow
        return workflow
