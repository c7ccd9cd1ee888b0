"""What `auto` does on machines with good and bad drivers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jarilo.devices import list_devices, open_device, probe, selection
from jarilo.devices.opencl import runtime
from jarilo.errors import DeviceError, JariloTypeError, JariloValueError
from tests.devices import processes

AUTO = """
    from jarilo import open_device

    assert open_device() is open_device("auto")
    print("opened", open_device())
"""


@pytest.fixture
def mock_folder(tmp_path):
    shutil.copy(Path(__file__).with_name("mock_pyopencl.py"), tmp_path / "pyopencl.py")
    return tmp_path


@pytest.fixture
def listed(mock_folder, monkeypatch):
    """The verdicts on these mock devices. Only the probe's children meet the mock."""
    monkeypatch.setattr(sys, "path", [str(mock_folder), *sys.path])
    monkeypatch.setattr(selection, "probe", probe.probe.__wrapped__)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(mock_folder))
    monkeypatch.setenv("JARILO_CACHE", str(mock_folder))

    def listed(devices):
        monkeypatch.setenv("MOCK_DEVICES", devices)
        return list_devices("ocl")

    return listed


def test_the_best_kind_comes_first(listed):
    found = listed("cpu:good discrete:unplugged fpga:good integrated:good discrete:good")
    assert [(candidate.address, candidate.kind, candidate.problem) for candidate in found] == [
        ("ocl:4:0", "discrete GPU", None),
        ("ocl:3:0", "integrated GPU", None),
        ("ocl:2:0", "accelerator", None),
        ("ocl:0:0", "CPU", None),
    ]


def test_each_kind_of_broken_device_comes_after_a_good_one(listed):
    good, *broken = listed("discrete:crashing discrete:unbuildable cpu:good cpu:wrong cpu:crashing")
    assert (good.address, good.problem) == ("ocl:2:0", None)
    causes = ["crashed (exit status 70)", "unknown target CPU", "result is wrong", "crashed"]
    for candidate, cause in zip(broken, causes, strict=True):
        assert cause in candidate.problem


def test_a_hanging_device_is_given_up(listed, monkeypatch):
    monkeypatch.setattr(probe, "TIMEOUT_SECONDS", 8)
    good, hanging = listed("discrete:hanging cpu:good")
    assert (good.name, good.problem) == ("cpu:good", None)
    assert "did not answer in 8 s" in hanging.problem


def test_a_python_that_cannot_be_started_is_reported(listed, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    assert "cannot start" in listed("cpu:good")[0].problem


@pytest.mark.parametrize(
    ("devices", "reason", "choice"),
    [
        ("discrete:crashing cpu:good", "over ocl:0:0 (discrete:crashing)", "ocl:1:0 (cpu:good)"),
        ("", "there is no OpenCL driver: install", "numpy"),
        ("discrete:unplugged", "no OpenCL driver has a device", "numpy"),
        ("discrete:deadly", "its driver crashed (exit status 70)", "numpy"),
    ],
)
def test_auto_says_once_what_it_chose_and_why(mock_folder, devices, reason, choice):
    places = dict.fromkeys(["PYTHONPATH", "JARILO_CACHE", "OCL_ICD_VENDORS"], mock_folder)
    output = processes.run(AUTO, MOCK_DEVICES=devices, **places)
    assert output.count(reason) == output.count(f"auto chose {choice}") == 1
    assert f"opened {choice.partition(':')[0]} (" in output


def test_without_pyopencl_auto_takes_numpy_and_ocl_is_refused(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise ValueError('numpy.dtype size changed')")
    script = f"""{AUTO}
    try:
        open_device("ocl")
    except Exception as error:
        print(type(error).__name__, error)
    """
    output = processes.run(script, PYTHONPATH=tmp_path)
    assert "opened numpy" in output
    assert "DeviceError backend ocl cannot be used:\n  ocl: pyopencl does not import" in output


def test_auto_goes_on_when_a_device_passes_the_probe_and_then_does_not_open():
    output = processes.run(f"\n    import sys; sys.modules['pyopencl'] = None{AUTO}")
    assert "pyopencl does not import" in output
    assert "opened numpy" in output


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its drivers in files")
def test_a_driver_that_dies_on_loading_does_not_take_a_good_one_along(tmp_path):
    library = tmp_path / "libdeadly.so"
    code = "#include <signal.h>\n__attribute__((constructor)) void die(void) { raise(SIGKILL); }"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=code, text=True, check=True
    )
    for file in runtime.driver_files():
        shutil.copy(file, tmp_path)
    (tmp_path / "deadly.icd").write_text(f"{library}\n")
    output = processes.run(AUTO, OCL_ICD_VENDORS=tmp_path)
    assert f"or remove {tmp_path / 'deadly.icd'}" in output
    assert "opened ocl (" in output


def test_one_device_is_opened_once_however_it_is_asked_for(monkeypatch):
    device, address = open_device("ocl"), list_devices("ocl")[0].address
    monkeypatch.setenv("JARILO_BACKEND", address)
    assert open_device("ocl", kernel_shape=device.traits.kernel_shape) is device
    assert open_device(address) is open_device() is open_device(device) is device
    assert open_device("numpy", kernel_shape="gpu") is open_device("numpy")


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"backend": "opencl"}, JariloValueError, "unknown backend 'opencl': use auto"),
        ({"backend": "ocl:0"}, JariloValueError, "unknown backend"),
        ({"backend": 0}, JariloTypeError, "a backend is a name"),
        ({"backend": "ocl:99:0"}, DeviceError, "there is no device ocl:99:0, only ocl:"),
        ({"kernel_shape": "tpu"}, JariloValueError, "kernel_shape must be one of cpu, gpu"),
    ],
)
def test_a_bad_choice_is_refused(settings, error, message):
    with pytest.raises(error, match=message):
        open_device(**settings)
