"""Running an exported model in onnxruntime."""

import json

import numpy as np
import onnx
import onnxruntime


def session_of(file):
    onnx.checker.check_model(str(file), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])


def run_onnx(file, inputs):
    session = session_of(file)
    (source,) = session.get_inputs()
    dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64}[source.type]
    return session.run(None, {source.name: np.asarray(inputs, dtype)})[0]


def metadata_of(file):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}


def assert_agrees(workflow, inputs, folder):
    """With `predict`, on all the samples and on one alone."""
    workflow.export(file := folder / "model.onnx")
    expected = workflow.predict(inputs)
    assert np.ptp(expected) > 0
    for count in (len(inputs), 1):
        found = run_onnx(file, inputs[:count])
        assert (found.shape, found.dtype) == (expected[:count].shape, np.float32)
        np.testing.assert_allclose(found, expected[:count], rtol=1e-5, atol=1e-5)
    return file
