"""Finding a checkpoint's folder: the user's own, or one in Hugging Face's cache."""

import json
import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from jarilo.errors import JariloError, JariloTypeError, JariloValueError
from jarilo.storage import PathLike
from jarilo.units.control.snapshotter import LAST

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
GENERATION = "generation_config.json"
INSTALL = "in Jarilo's checkout, run pip install '.[text]'"


def is_checkpoint(path: PathLike) -> bool:
    return any(os.path.isfile(Path(path, x)) for x in (CONFIG, ADAPTER_CONFIG))  # noqa: PTH113


class Folder:
    """Of a hub's model, only the files that are asked for are downloaded, and never any code."""

    def __init__(self, name: PathLike, files: Sequence[str] = ()) -> None:
        """It holds the configs, and those of these `files` that the model has."""
        if not isinstance(name, str | os.PathLike) or not name:
            raise JariloTypeError(f"a checkpoint is a folder or a name on the hub, not {name!r}")
        self._is_local = os.path.isdir(name)  # noqa: PTH112
        if self._is_local:
            self.path = Path(name).absolute()
        elif isinstance(name, str) and not os.path.exists(name):  # noqa: PTH110
            self.path = _download(name, [CONFIG, INDEX, ADAPTER_CONFIG, *files], quietly=True)
        else:
            raise JariloValueError(f"{name} is no folder: give the one that holds {CONFIG}")
        self.name = str(self.path if self._is_local else name)
        if not is_checkpoint(self.path):
            hint = "; export a run with --format huggingface" * self.has(LAST)
            raise JariloValueError(
                f"{name} is no Hugging Face checkpoint: it has no {CONFIG}{hint}"
            )

    def has(self, file: str) -> bool:
        return (self.path / file).is_file()

    def text(self, file: str) -> str:
        try:
            return (self.path / file).read_text(encoding="utf-8")
        except (OSError, ValueError) as error:
            raise JariloValueError(f"its {file} cannot be read: {error}") from error

    def json(self, file: str) -> dict[str, Any]:
        return parsed(file, self.text(file), dict)

    def weight_files(self) -> list[Path]:
        """These are downloaded last, so that a model which is refused costs no time."""
        names = [ADAPTER_WEIGHTS if self.has(ADAPTER_CONFIG) else WEIGHTS]
        if names == [WEIGHTS] and self.has(INDEX) and not self.has(WEIGHTS):
            names = self._shards()
        if not self._is_local and not all(map(self.has, names)):
            self.path = _download(self.name, names, quietly=False)
        if missing := [name for name in names if not self.has(name)]:
            raise JariloValueError(
                f"it has no {missing[0]}. Only safetensors files are read, since a pickle such "
                "as pytorch_model.bin can run code"
            )
        return [self.path / name for name in names]

    def _shards(self) -> list[str]:
        places = self.json(INDEX).get("weight_map")
        if not isinstance(places, dict) or not all(
            isinstance(name, str) and Path(name).name == name for name in places.values()
        ):
            raise JariloValueError(f"the weight_map of its {INDEX} must name files beside it")
        return sorted(set(places.values()))


def parsed(file: str, text: str, kind: type[Any]) -> Any:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise JariloValueError(f"its {file} is not JSON: {error}") from error
    if not isinstance(values, kind):
        raise JariloValueError(f"its {file} must hold a {kind.__name__}")
    return values


def _download(name: str, files: Sequence[str], *, quietly: bool) -> Path:
    """The client falls back on its cache when the hub cannot be reached."""
    try:
        from huggingface_hub import errors, snapshot_download

        bars = import_module("huggingface_hub.utils")
    except ImportError as error:
        raise JariloError(
            f"there is no folder {name}, and a download needs huggingface_hub: {INSTALL}"
        ) from error
    is_chosen = "HF_HUB_DISABLE_PROGRESS_BARS" in os.environ
    hides_bars = quietly and not (is_chosen or bars.are_progress_bars_disabled())
    try:
        if hides_bars:
            bars.disable_progress_bars()
        return Path(snapshot_download(name, allow_patterns=list(files)))
    except errors.HFValidationError as error:
        raise JariloValueError(f"there is no folder {name}") from error
    except errors.GatedRepoError as error:
        raise JariloError(
            f"{name} is gated: accept its terms on the hub, and log in with `hf auth login`"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise JariloValueError(f"{name} is no folder, and no public model on the hub") from error
    except Exception as error:  # The errors of its HTTP client pass through, and share no base.
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise JariloError(
            f"{name} is no folder, has no whole copy in the cache, and cannot be downloaded "
            f"({cause}): check the name and the network, or give a folder that holds the model"
        ) from error
    finally:
        if hides_bars:
            bars.enable_progress_bars()
