"""Checks for the authors of ops and backends. pullback's own tests use the same ones.

`check_grads` checks one function. `checks` lists all that `pullback check` runs on a plugin, which
describes its sample calls as `Case`s.

In reading order: `_case` (a sample call), `_trial` (one made ready to differentiate), `_checks`
(what every case must do, by way of `_gradients` and `_comparing`), `_recording` (the ops that a
case applies), `_declarations` (what each of those promises), `_plugin` (what a plugin gives),
`_preflight` (what a backend's library lacks, by way of `_library`), `_planning` (which checks a
plugin gets, by way of `_choosing` and `_gaps`), `_running` and `_report`.
`_table` has the cases of the built-in ops, which `_likeness` also holds to NumPy's kinds of result.
"""

from pullback.testing._case import Case, booleans, complexes, integers, reals
from pullback.testing._gradients import check_grads
from pullback.testing._planning import checks

__all__ = ["Case", "booleans", "check_grads", "checks", "complexes", "integers", "reals"]
