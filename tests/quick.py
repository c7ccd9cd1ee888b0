"""`pytest --quick`: tests from every area, chosen by rule.

It takes the first case of each test on numpy, the table's primary rows on each device in turn, and
then the last case of each test. A test that starts Python, builds a kernel (but for those rows) or
computes for long is stopped there, and left to `make test`. So is what the deadline cuts off: a
first run stays short, and the next goes further with the kernels that it has built.
"""

import signal
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest

from jarilo.checks.case import Case
from jarilo.devices import Program, list_devices

CPU_SECONDS_PER_TEST = 0.1
DEADLINE_SECONDS = 40
ROOT = Path(__file__).parents[1]
OUR_CODE = (str(ROOT / "jarilo"), str(ROOT / "tests"))
LEFT = "left to make test"


def parameter(item, name):
    return item.callspec.params.get(name) if hasattr(item, "callspec") else None


def device_of(item):
    return parameter(item, "kernel_device") or parameter(item, "device") or "numpy"


def is_primary_row(item):
    case = parameter(item, "case")
    return isinstance(case, Case) and case.primary and parameter(item, "dtype") == "float32"


def chosen(items, devices):
    cases = {}
    for item in items:
        if device_of(item) == "numpy":
            cases.setdefault((item.path, item.originalname), []).append(item)
    first, last = ([of_a_test[end] for of_a_test in cases.values()] for end in (0, -1))
    rows = sorted(filter(is_primary_row, items), key=lambda item: devices.index(device_of(item)))
    return list(dict.fromkeys([*first, *rows, *last]))


def start_the_clock():
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_PER_TEST, 0.005)


class Quick:
    """The plugin. It takes the rows on the `devices` in the order of their names."""

    def __init__(self, devices):
        self._devices = list(devices)
        self._deadline = time.monotonic() + DEADLINE_SECONDS
        self._is_watching, self._was_stopped = False, False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = chosen(items, self._devices)

    def pytest_collection_finish(self):
        def audit(event, arguments):
            if event == "subprocess.Popen" and sys.prefix in str(arguments[1]):
                self._stop()

        def build(*arguments, original=Program.__init__, **settings):
            self._stop()
            original(*arguments, **settings)

        list_devices()  # Its probe starts Python, but only once.
        sys.addaudithook(audit)
        Program.__init__ = build
        signal.signal(signal.SIGVTALRM, self._time_is_up)

    @pytest.hookimpl(specname="pytest_runtest_setup", tryfirst=True)
    def pytest_keep_the_deadline(self):
        if time.monotonic() > self._deadline:
            pytest.skip(LEFT)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item):
        self._was_stopped = False
        with self._watching(item):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        with self._watching(item):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        """The test may have caught the stop, or have made another error of it."""
        report = yield
        if self._was_stopped and call.when != "teardown":
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, LEFT)
        return report

    def pytest_report_teststatus(self, report):
        return (LEFT, "-", LEFT) if report.skipped else None

    @contextmanager
    def _watching(self, item):
        self._is_watching = not is_primary_row(item)
        signal.set_wakeup_fd(-1)  # A stopped test may have left an event loop's, which would fill.
        start_the_clock()
        try:
            yield
        finally:
            self._is_watching = False
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _time_is_up(self, _, frame):
        """Our own code bears Ctrl-C at any line, and so this too. An import is nobody's fault."""
        files = [caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)]
        if "<frozen importlib._bootstrap>" in files:
            start_the_clock()
        elif files[0].startswith(OUR_CODE) and files[0] != __file__:
            self._stop()

    def _stop(self):
        if self._is_watching:
            self._is_watching, self._was_stopped = False, True
            pytest.skip(LEFT)
