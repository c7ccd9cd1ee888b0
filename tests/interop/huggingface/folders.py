"""Changed copies of the tiny checkpoints."""

import json
import shutil

from safetensors.numpy import load_file, save_file


def copied(source, folder, file="config.json", **settings):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | settings))
    return folder


def change_tensors(folder, change):
    """`change` takes them by name, and returns new ones. One that is None is left out."""
    (file,) = folder.glob("*.safetensors")
    tensors = load_file(file)
    save_file({k: x for k, x in (tensors | change(tensors)).items() if x is not None}, file)
    return folder
