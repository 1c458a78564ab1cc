"""TEMPORARY: another name for `running.py`, until that is split."""

import sys

from iclab._support import running

sys.modules[__name__] = running
