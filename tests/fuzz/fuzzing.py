"""Seeded trials of damaged input, from which only a JariloError or a right result may come.

By default each fuzzer makes a few trials, always the same. To give each two CPU-minutes:

    JARILO_FUZZ_SECONDS=120 pytest tests/fuzz -s

JARILO_FUZZ_SEED is the first trial's seed, so that the one that a failure names can be repeated.
"""

import itertools
import os
import time
import traceback
import tracemalloc
from collections import Counter
from random import Random

from jarilo.errors import JariloError

SECONDS = float(os.environ.get("JARILO_FUZZ_SECONDS", "0"))
FIRST_SEED = int(os.environ.get("JARILO_FUZZ_SEED", "0"))
MOST_BYTES = 2**25
SLOWEST_TRIAL = 2  # in CPU-seconds, and judged only in a long run
EDGES = [0, 1, 2, 3, 31, 32, 33, 255, 256, 2**16, 2**26 + 1, 2**29, 2**31 - 1, 2**31, 2**32 - 1]


def fuzz(trial, *, count):
    """Call `trial(random, note)`, which tells `note` its input. Like faults are shown once."""
    faults, outcomes, end = {}, Counter(), time.process_time() + SECONDS
    for seed in itertools.count(FIRST_SEED):
        start, notes = time.process_time(), []
        if seed >= FIRST_SEED + count and start >= end:
            break
        if seed % 4 == 0:  # Tracing makes a trial several times slower.
            tracemalloc.start()
        try:
            outcome = _outcome(trial, Random(seed), notes.append)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        if peak > MOST_BYTES:
            outcome = f"too much memory for {str(notes)[:60]}"
        elif SECONDS and time.process_time() - start > SLOWEST_TRIAL:
            outcome = f"too slow for {str(notes)[:60]}"
        outcomes[outcome] += 1
        if outcome not in ("right", "refused", *faults):
            faults[outcome] = f"seed {seed}: {outcome}\n    {str(notes)[:500]}"
            print(faults[outcome], flush=True)
    print(f"{outcomes.total()} trials: {outcomes['right']} right, {outcomes['refused']} refused")
    assert not faults, "\n".join(faults.values())
    assert outcomes["right"], "the damage is too heavy to get past the first check"
    assert outcomes["refused"], "the damage is too light to meet any check"


def _outcome(trial, random, note):
    try:
        trial(random, note)
    except JariloError:
        return "refused"
    except Exception as error:
        note(str(error)[:200])
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__} at {place.filename}:{place.lineno}"
    return "right"


def damaged(random, contents):
    """With a few bytes flipped, dropped, added or repeated, or without its end."""
    contents = bytearray(contents)
    for _ in range(random.choice([1, 1, 2, 5])):
        # Headers are at the start.
        place = random.randrange(min(len(contents), random.choice([16, 128, 2**30])) + 1)
        some = slice(place, place + random.choice([1, 1, 2, 4]))
        match random.randrange(6):
            case 0:
                contents[some] = bytes(x ^ 1 << random.randrange(8) for x in contents[some])
            case 1:
                contents[some] = random.randbytes(len(contents[some]))
            case 2:
                order = random.choice(["big", "little"])
                place -= place % 4
                contents[place : place + 4] = random.choice(EDGES).to_bytes(4, order)
            case 3:
                contents[some] *= random.choice([0, 2, 300])
            case 4:
                contents[some] = bytes([random.choice(b"0123456789-,()\0\xff")])
            case _:
                del contents[place:]
    return bytes(contents)
