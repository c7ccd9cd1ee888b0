"""Running an exported model in onnxruntime."""

import json

import numpy as np
import onnx
import onnxruntime

TYPES = {
    "tensor(float)": "f4",
    "tensor(double)": "f8",
    "tensor(int64)": "i8",
    "tensor(uint8)": "u1",
}


def session_of(file):
    onnx.checker.check_model(str(file), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])


def run_onnx(file, inputs):
    """Several inputs and outputs are dicts, as for `predict`."""
    session = session_of(file)
    types = {x.name: TYPES[x.type] for x in session.get_inputs()}
    named = inputs if isinstance(inputs, dict) else dict.fromkeys(types, inputs)
    found = session.run(None, {name: np.asarray(x, types[name]) for name, x in named.items()})
    names = [x.name for x in session.get_outputs()]
    return dict(zip(names, found, strict=True)) if found[1:] else found[0]


def first(values, count):
    return {x: y[:count] for x, y in values.items()} if isinstance(values, dict) else values[:count]


def assert_close(found, expected, **tolerance):
    found, expected = (x if isinstance(x, dict) else {"": x} for x in (found, expected))
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert (found[name].shape, found[name].dtype) == (values.shape, np.float32)
        np.testing.assert_allclose(found[name], values, **tolerance)


def metadata_of(file):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}


def assert_agrees(workflow, inputs, folder):
    """With `predict`, on all the samples and on one alone."""
    workflow.export(file := folder / "model.onnx")
    expected = workflow.predict(inputs)
    for values in expected.values() if isinstance(expected, dict) else [expected]:
        assert np.ptp(values) > 0 or values.size == 1
    for count in (None, 1):
        found = run_onnx(file, first(inputs, count))
        assert_close(found, first(expected, count), rtol=1e-5, atol=1e-5)
    return file
