"""This package adds the terms of order 1/d to linear attention's limit.

The modules follow the steps of "The correction for finite d" in docs/mathematics.md.
Start at `correction.py`, which joins them.

| Step | Module |
|---|---|
| The problem, with white tokens | `white.py`, and `twin.py` for any other tokens |
| 1. The pool's spectrum | `pool.py` |
| 2. The risk of the weights | `risk.py` |
| 3. How prompts differ | `fluctuations.py`; `expansion.py` holds steps 1 to 3 |
| 4. The effective ridge | `weighting.py`, `leverage.py` |
| 5. Bias and variance | `fit.py` |
| 6. Prompts that share a task | `sharing.py` |
| What is left out | `neglected.py`, `findings.py` |
"""
