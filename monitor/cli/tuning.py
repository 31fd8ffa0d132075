"""Sets up the process: the libraries' threads, the allocators and the limit on descriptors."""

import ctypes
import os
import resource

_M_ARENA_MAX = -8
_DESCRIPTORS = 16_384


def tune() -> None:
    """Applies the settings. It must be called before the libraries are first imported."""
    # Batches are small enough that more threads cost more CPU and memory than they save in time.
    for pool in "POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS":
        os.environ.setdefault(pool, "1")
    # So neither Polars' allocator nor glibc's needs an arena for each thread, whose free memory no other can use.
    # This is not left to the environment, since a parent that has imported Polars hands down Polars' own value.
    os.environ["_RJEM_MALLOC_CONF"] = "narenas:1,tcache:false,dirty_decay_ms:100,muzzy_decay_ms:0"
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    # Freeing one large block teaches glibc to reuse memory of that size, and not to map it anew for each batch.
    bytes(8 << 20)
    # The usual soft limit, 1,024, is only there for select(). A file that stays open is still read after it is deleted.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
