"""ONNX files from text and from PyTorch, and holding their imports to onnxruntime."""

import re
import warnings

import numpy as np
import onnx
import torch

import jarilo
from tests.interop.onnx_export.runtime import assert_close, run_onnx
from tests.workflows.nets import QUIET


def written(folder, text, opset=17, **constants):
    """`text` is a graph in onnx's syntax, whose outputs need only names.

    A constant that is given as a tuple is random in that shape, and positive if it is `v`.
    """
    inputs, outputs, body = re.fullmatch(r"(?s)(.*?)=>(.*?)\{(.*)\}\s*", text).groups()
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "com.other" : 1]>'
    model = onnx.parser.parse_model(f"{header} net ({inputs}) => ({outputs}) {{{body}}}")
    random = np.random.default_rng(0)
    for name, given in constants.items():
        is_shape = isinstance(given, tuple)
        values = (
            random.uniform(0.5 if name == "v" else -1, 1, given) if is_shape else np.array(given)
        )
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), file := folder / "net.onnx")
    return file


def exported(folder, net, *examples, dynamo=False, any_batch=True, **options):
    names, tensors = [f"x{n}" for n in range(len(examples))], tuple(map(torch.tensor, examples))
    if any_batch and dynamo:
        options["dynamic_shapes"] = [{0: "batch"} for _ in names]
    elif any_batch:
        options["dynamic_axes"] = {name: {0: "batch"} for name in names}
    file, options = folder / "net.onnx", {"input_names": names, "verbose": False} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Both exporters announce changes to come.
        torch.onnx.export(net.eval(), tensors, file, dynamo=dynamo, **options)
    return file


def samples_for(file, count=3):
    random, found = np.random.default_rng(1), {}
    for source in onnx.load(file, load_external_data=False).graph.input:
        batch, *sizes = (x.dim_value for x in source.type.tensor_type.shape.dim)
        shape, is_real = (batch or count, *sizes), source.type.tensor_type.elem_type == 1
        found[source.name] = random.normal(0, 2, shape) if is_real else random.integers(0, 5, shape)
    return found if len(found) > 1 else found.popitem()[1]


def imported(file, inputs=None, rtol=2e-5, atol=2e-5, **keywords):
    """The workflow, which has been found to predict as onnxruntime does."""
    inputs = samples_for(file) if inputs is None else inputs
    workflow = jarilo.from_onnx(file, **QUIET, **keywords)
    assert_close(workflow.predict(inputs), run_onnx(file, inputs), rtol=rtol, atol=atol)
    return workflow


def kinds(workflow):
    """Its layers after the inputs, as "Conv:relu Add"."""
    return " ".join(
        f"{type(x).__name__}:{x.activation}".removesuffix(":linear").removesuffix(":softmax")
        for x in workflow.layers
        if x.sources
    )
