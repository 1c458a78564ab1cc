"""TEMPORARY: use `memory.py`, `progress.py` and `threads.py`."""

from iclab._support.memory import (  # noqa: F401  # TEMPORARY: use memory
    MemoryShortage,
    available_memory,
    memory_ceiling,
    prepare_for_temporaries,
    require_memory,
)
from iclab._support.progress import Advance, progress_bar  # noqa: F401
from iclab._support.threads import (  # noqa: F401  # TEMPORARY: use threads
    Mapper,
    Threads,
    core_count,
    single_blas_thread,
    threaded,
)
