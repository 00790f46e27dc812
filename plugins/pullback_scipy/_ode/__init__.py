"""Differential equations.

| File | What is there |
|---|---|
| `_odeint` | From the user's functions and containers to a `System`, and back |
| `_flow`, `_events` | The ops and their rules, which are the same for every method |
| `_systems` | What an op asks of a method. `_integrator` answers with `solve_ivp` |
| `_compiled`, `_sweeps`, `_runge_kutta` | The answers of compiled loops |
| `_crossings`, `_switches` | The searches within a step: for events, and for jumps in the rate |
"""

from pullback_scipy._ode._flow import adjoint, flow

__all__ = ["adjoint", "flow"]  # release 0.1.0 pickled both ops by their place here
