"""Fill the kernel cache on two cores. Left to the tests, each of their processes would compile the same kernels."""

import multiprocessing

from ellafast._tools.compiling import entries


def compile_from(end):
    """In the order of their modules, since a process compiles a callee once and neighbours share the most."""
    for kernel in sorted(entries(), key=lambda kernel: kernel.py_func.__module__)[::end]:
        kernel.ensure_compiled()


if __name__ == "__main__":
    # Past the point where the two meet, each finds the rest in the cache.
    with multiprocessing.Pool(2) as pool:
        pool.map(compile_from, [1, -1], chunksize=1)
