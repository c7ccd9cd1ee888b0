"""The journey from arrays, in a real Jupyter kernel."""

import nbformat
from nbclient import NotebookClient

CELLS = {
    "build": """
import _thread, numpy as np, jarilo
from jarilo.units import All2All
x = np.random.default_rng(0).normal(size=(200, 4))
y = np.where(x[:, 0] > 0, "yes", "no")
wf = jarilo.StandardWorkflow(input_shape=4, backend="numpy", lr=0.1)
All2All(wf, outputs=2)(wf.input);
""",
    "summary": "wf.summary()",
    "fit": "wf.fit(x, y, validation=0.1, epochs=100)",
    "interrupted": """
import threading, time
def interrupt():
    while wf.loader.step < 500:
        time.sleep(0.01)
    _thread.interrupt_main()
threading.Thread(target=interrupt, daemon=True).start()
wf.fit(x, y, epochs=10**6, lr=0.001)
""",
    "use": """
wf.save("model.safetensors")
model = jarilo.load("model.safetensors")
scores = model.predict(x, backend="numpy")
print((scores == wf.predict(x)).all(), (model.classes[scores.argmax(1)] == y).mean() > 0.9)
""",
}


def test_a_model_is_trained_and_used_without_filling_the_cells(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS.values()]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, allow_errors=True, timeout=300).execute(cwd=str(tmp_path))
    outputs = {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}

    assert not outputs["build"]
    assert outputs["summary"][0].data["text/plain"].startswith("Layer")
    progress, history = (output.data["text/plain"].splitlines() for output in outputs["fit"])
    assert len(progress) == 10
    assert progress[-1].startswith("epoch 100, step 200/200")
    assert len(history) < 10
    assert [output.get("ename") for output in outputs["interrupted"]] == [None, "KeyboardInterrupt"]
    assert [output.get("text") for output in outputs["use"]] == ["True True\n"]
