"""Wrote the files beside it, with release 0.1 (commit 5bf1e5f). No later one may replace them.

snapshots/             Each of `programs.RUNS` after step 10
folder/                All that the run "every-layer" left at its end
model.safetensors      That run's model, from `save`
untrained.safetensors  All2All(outputs=2) on 3 inputs, saved before any fit
ends.npz               Each run's final weights and validation loss, and that model's predictions
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from programs import RUNS, pictures

from jarilo.units import Snapshotter

HERE = Path(__file__).parent


def main():
    save, ends = Snapshotter.save, {}

    def save_and_keep(snapshotter):
        save(snapshotter)
        loader = snapshotter.decision.loader
        if loader.step == 10 and not loader.rank:
            kept = HERE / "snapshots" / f"{snapshotter.folder.name}.safetensors"
            shutil.copy(snapshotter.folder / "last.safetensors", kept)

    Snapshotter.save = save_and_keep
    (HERE / "snapshots").mkdir()
    for name, run in RUNS.items():
        with tempfile.TemporaryDirectory() as parent:
            workflow = run(out=Path(parent, name), snapshot_every=10)
            ends |= {f"{name}/{key}": x.numpy() for key, x in workflow.parameters().items()}
            ends[f"{name}/validation_loss"] = workflow.result["validation_loss"]
            if name == "every-layer":
                shutil.copytree(Path(parent, name), HERE / "folder")
                workflow.save(HERE / "model.safetensors")
                ends["predictions"] = workflow.predict(pictures()[0])
    np.savez_compressed(HERE / "ends.npz", **ends)


if __name__ == "__main__":
    main()
