"""Running a command, and turning the way in which it ends into a message and an exit status."""

import argparse
import logging
import os
import traceback

from jarilo.cli import job
from jarilo.cluster import RankError
from jarilo.cluster.group import describe
from jarilo.cluster.job import report
from jarilo.cluster.launcher import launched_as
from jarilo.errors import DivergenceError, JariloError

# As a shell reports a command that SIGINT or SIGPIPE has ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def run(command: job.Command, options: argparse.Namespace) -> int:
    logger, handler = logging.getLogger("jarilo"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        status = job.run(command, options) if "workers" in options else command(options)
        print(end="", flush=True)  # A closed pipe must show here, and not as Python exits.
    except BrokenPipeError:
        for descriptor in (1, 2):  # What is still buffered would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        return _PIPE_CLOSED
    except (DivergenceError, RankError) as error:
        return _fail(error, 1)
    except (JariloError, OSError) as error:
        return _fail(error, 2)
    except MemoryError:
        return _fail("there is not enough memory: try a smaller batch or net", 2)
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except (Exception, SystemExit) as error:
        if launched_as()[1] == 1:
            raise
        if isinstance(error, Exception):
            traceback.print_exc()
        return _fail(describe(error), 1)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return status


def _fail(cause: object, status: int) -> int:
    report(str(cause), status)
    return status
