"""Record the installed pullback as a release that later versions must stay compatible with.

    PYTHONPATH=tests python -m released.record

It writes VERSION.txt, the facts of `surface`, and VERSION.pickle. Run it once for each release, on
the oldest Python that is supported, and keep the files of earlier releases.
"""

import pickle
from pathlib import Path

import numpy as np

import pullback as pb
import pullback_nn as nn
from released import surface
from released.compatibility import LISTS
from released.samples import STORED, evaluate, outcome

PROTOCOL = 4
ARRAY_MODULES = ("pullback.fft", "pullback.linalg", "pullback.special", "pullback_nn.functional")


def without_inherited(facts):
    """Leave out what a class has from a public base, whose own facts say it."""
    facts = list(dict.fromkeys(facts))
    known = set(facts)
    bases = {fact.subject: fact.detail.split() for fact in facts if fact.verb == "derives"}
    lists = {(f.subject, f.verb): f.detail.split() for f in facts if f.verb in ("has", "sets")}
    for fact in facts:
        owner, _, member = fact.subject.rpartition(".")
        if fact.verb in ("has", "sets"):
            theirs = [lists.get((base, fact.verb), ()) for base in bases.get(fact.subject, ())]
            yield fact._replace(detail=surface.words(set(fact.detail.split()).difference(*theirs)))
        elif not any(fact._replace(subject=f"{b}.{member}") in known for b in bases.get(owner, ())):
            yield fact


def pickled_objects():
    for source, use in STORED.items():
        data = pickle.dumps(evaluate(source), PROTOCOL)
        yield source, (data, use, outcome(use, pickle.loads(data)))


def pickled_functions():
    """Ops and array functions, which a model may hold. A pickle names the module of each."""
    functions = {f"pb.get_op({op.name!r})": op for op in surface.registered_ops()}
    for name, value in surface.exports().items():
        module, _, last = name.rpartition(".")
        is_for_arrays = module in ARRAY_MODULES or (module == "pullback" and hasattr(np, last))
        if is_for_arrays and callable(value) and surface.is_ours(value):
            functions[name.replace("pullback_nn", "nn").replace("pullback", "pb")] = value
    for source, function in functions.items():
        try:
            yield source, pickle.dumps(function, PROTOCOL)
        except (pickle.PicklingError, AttributeError) as error:
            print(f"left out {source}: {error}")


def unsampled():
    """Name the layers, optimisers and schedules of which no sample would be pickled."""
    kinds = (nn.Module, nn.optim.Optimizer, nn.optim.lr_scheduler.LRScheduler)
    samples = [evaluate(source) for source in STORED]
    for name, cls in surface.exports().items():
        is_stored_kind = isinstance(cls, type) and issubclass(cls, kinds)
        if is_stored_kind and not any(isinstance(sample, cls) for sample in samples):
            yield name


def main():
    if missing := list(unsampled()):
        raise SystemExit(f"add a sample of each of these to samples.STORED: {', '.join(missing)}")
    folder = Path(__file__).parent
    facts = [f for f in without_inherited(surface.facts()) if f.detail or f.verb not in LISTS]
    lines = sorted("\t".join(fact) + "\n" for fact in facts)
    (folder / f"{pb.__version__}.txt").write_text("".join(lines), "utf-8")
    pickles = {"objects": dict(pickled_objects()), "functions": dict(pickled_functions())}
    (folder / f"{pb.__version__}.pickle").write_bytes(pickle.dumps(pickles, PROTOCOL))


if __name__ == "__main__":
    main()
