"""Every family with a real instrument: a right answer, or a refusal that is written down here.

INSTRUMENTS=first:last runs every call in that slice of the full cross instead.
"""

import itertools
import os
from contextlib import nullcontext

import numpy as np
import pytest
from features.cells import FAMILIES
from features.instruments import (
    INSTRUMENT_CHECKS,
    MODELS,
    NOISES,
    PAIRINGS,
    Instrument,
    InstrumentReference,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::gibbsprior.SamplingWarning", "ignore::gibbsprior.MisfitWarning"
    ),
]


def plans():
    if chosen := os.environ.get("INSTRUMENTS"):
        every = list(itertools.product(FAMILIES, NOISES, MODELS))
        part = slice(*(int(end) if end else None for end in chosen.split(":")))
        turns = np.random.default_rng(0).permutation(len(every))[part].tolist()
        return [(Instrument.of(*every[turn], turn // 7), [*INSTRUMENT_CHECKS]) for turn in turns]
    pairs = enumerate(zip(FAMILIES, itertools.cycle(PAIRINGS)))
    return [
        (Instrument.of(family, noise, model, turn), ["sample", *calls])
        for turn, (family, (noise, model, calls)) in pairs
    ]


def refusal(reference, call):
    is_sampled = reference.extra and not reference.is_deflated
    if call == "log_likelihood" and is_sampled:
        return pytest.raises(ValueError, match="has no formula while")
    if call == "tv_bound" and is_sampled and reference.extra == "baseline":
        return pytest.raises(ValueError, match="needs the likelihood's largest value")
    return nullcontext()


@pytest.mark.parametrize(
    ("instrument", "calls"), [pytest.param(*plan, id=str(plan[0])) for plan in plans()]
)
def test_each_call_is_right_or_refused(instrument, calls):
    reference = InstrumentReference(instrument)
    posterior = reference.posterior()
    for call in calls:
        print(call)  # Pytest shows this on a failure.
        with refusal(reference, call):
            INSTRUMENT_CHECKS[call](posterior, reference)
