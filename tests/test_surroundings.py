"""Other people's machines: damaged caches, odd installs, forks, containers and other builds of SciPy."""

import compileall
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from ellafast._jit.simd import LANES
from ellafast._runtime import limits
from tests.models import KINDS, same
from tests.test_package import PACKAGE, python

# Prints the result, and whether the kernel came from the cache.
SOLVE = """
import numpy as np
from ellafast._linalg.sums import accumulate
accumulate(np.ones((1, 1)), b := np.full((1, 1), 2.0), *[np.ones(1)] * 3, 1.0)
print(b.item(), sum(accumulate.stats.cache_hits.values()))
"""


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """A folder with a copy of the package, a cold cache and a home of its own. A test that uses it is slow."""
    shutil.copytree(PACKAGE, tmp_path / "ellafast", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "ellafast/__init__.py").write_text("")  # the models would only slow each process down
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path


def as_sources(folder):
    return folder


def as_zip(folder):
    return shutil.make_archive(folder / "library", "zip", folder, "ellafast")


def as_bytecode(folder):
    target = shutil.copytree(folder / "ellafast", folder / "library/ellafast", dirs_exist_ok=True)
    compileall.compile_dir(target, quiet=1, force=True, legacy=True, ddir="gone")
    for source in target.rglob("*.py"):
        source.unlink()
    return target.parent


@pytest.mark.slow
@pytest.mark.parametrize("install", [as_sources, as_zip, as_bytecode])
def test_every_install_is_cached_and_an_edited_callee_leaves_no_stale_code(copied, install):
    code = f"import sys; sys.path.insert(0, {str(install(copied))!r})\n{SOLVE}"
    assert [python(code) for _ in range(2)] == ["3.0 0", "3.0 1"]
    callee = copied / "ellafast/_linalg/dense.py"
    callee.write_bytes(callee.read_bytes().replace(b"whole) + scale *", b"whole) - scale *"))
    install(copied)
    assert python(code) == "1.0 0"


@pytest.mark.slow
def test_a_closure_is_cached_by_its_imports_and_its_parts_in_their_order(copied):
    def write(name, text):
        (copied / f"ellafast/{name}.py").write_text(f"from ._jit.kernel import kernel\n{text}\n")

    part = "from .{0}_size import SIZE\n@kernel\ndef part() -> int:\n    return SIZE"
    closure = """
from .scale import SCALE
def make(high, low):
    @kernel
    def join() -> int:
        return SCALE * high() + low()
    return join
"""
    code = """
from ellafast import a, b, closure
kernels = [closure.make(*parts) for parts in [(a.part, b.part), (b.part, a.part), (a.part, a.part)]]
print([kernel() for kernel in kernels], [len(kernel.stats.cache_hits) for kernel in kernels])
"""
    files = {"a": part.format("a"), "b": part.format("b"), "a_size": "SIZE = 1", "b_size": "SIZE = 2"}
    for name, text in (files | {"closure": closure, "scale": "SCALE = 10"}).items():
        write(name, text)
    assert python(code, copied) == "[12, 21, 11] [0, 0, 0]"
    write("b_size", "SIZE = 2 + 1")
    assert python(code, copied) == "[13, 31, 11] [0, 0, 1]"
    write("scale", "SCALE = 100")
    assert python(code, copied) == "[103, 301, 101] [0, 0, 0]"
    upgrade = "import time, ellafast.closure; time.sleep(0.1); open('ellafast/scale.py', 'w').write('SCALE = 5')"
    assert python(upgrade + code, copied).startswith("[103, 301, 101]")
    assert python(code, copied) == "[8, 16, 6] [0, 0, 0]"


@pytest.mark.slow
def test_each_width_has_its_own_cache(copied):
    runs = [python(SOLVE, copied, ELLAFAST_LANES=lanes) for lanes in "484"]
    assert runs == ["3.0 0", "3.0 0", "3.0 1"]


@pytest.mark.slow
def test_the_other_vector_width(tmp_path):
    """Nearly all its time is compiling, so it takes a sample. `make test-widths` runs everything."""
    kinds = [kind for kind in KINDS if kind.name in ("cholesky", "regressor", "classifier")]
    chosen = "test_building_blocks or test_every_spectrum"
    code = f"""
import pickle, pytest
from ellafast._jit.simd import LANES
from tests.models import KINDS
assert LANES != {LANES}
assert pytest.main(["tests/kernels", "-k", {chosen!r}, "-p", "no:cacheprovider"]) == 0
models = [kind.new().fit(*kind.data()) for kind in KINDS if kind.name in {[kind.name for kind in kinds]}]
with open({str(tmp_path / "models")!r}, "wb") as file:
    pickle.dump(models, file)
"""
    python(code, PACKAGE.parent, ELLAFAST_LANES=str(12 - LANES))
    for kind, there in zip(kinds, pickle.loads((tmp_path / "models").read_bytes()), strict=True):
        X, y, task = kind.data()
        here = kind.new().fit(X, y, task)
        same(kind.output(there, X, task), kind.output(here, X, task))
        for model in (here, there):  # nothing that is stored may depend on the width
            model.partial_fit(X[:9], y[:9], task[:9])
        same(kind.output(there, X, task), kind.output(here, X, task))


def flip(stored, at):
    return stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]


@pytest.mark.slow
def test_a_damaged_cache_is_compiled_again_and_repaired(copied):
    damages = [
        lambda stored: b"",
        lambda stored: stored[:10],
        lambda stored: stored[:-1],
        lambda stored: bytes(len(stored)),
        lambda stored: flip(stored, 0),
        lambda stored: flip(stored, 1000),  # in the machine code
        lambda stored: flip(stored, len(stored) - 2),
        lambda stored: entries[0].with_suffix(".sound").read_bytes(),  # another kernel's
    ]
    count = len(damages)
    kernels = "".join(f"@kernel\ndef times_{n}(x: int) -> int:\n    return {n} * x\n" for n in range(count))
    (copied / "ellafast/many.py").write_text(f"from ._jit.kernel import kernel\n{kernels}")
    code = f"""
from ellafast import many
kernels = [getattr(many, f"times_{{n}}") for n in range({count})]
assert [kernel(3) for kernel in kernels] == [3 * n for n in range({count})]
print(sum(len(kernel.stats.cache_hits) for kernel in kernels))
"""
    python(code, copied)
    entries = sorted(copied.rglob("*.kernel"))
    shutil.copy(entries[0], entries[0].with_suffix(".sound"))
    for entry, damage in zip(entries, damages, strict=True):
        entry.write_bytes(damage(entry.read_bytes()))
    assert [python(code, copied) for _ in range(2)] == ["0", str(count)]


@pytest.mark.slow
def test_callees_are_shared_through_the_cache_and_repaired(copied):
    def run():
        for entry in copied.rglob("*.kernel"):
            entry.unlink()
        assert python(SOLVE, copied) == "3.0 0"
        return {callee: callee.stat().st_mtime_ns for callee in copied.rglob("*.callee")}

    written = run()
    assert written
    assert run() == written
    for callee in written:
        callee.write_bytes(flip(callee.read_bytes(), 500))
    assert all(time > written[callee] for callee, time in run().items())


@pytest.mark.slow
def test_processes_that_write_the_cache_at_once_leave_one_sound_entry(copied):
    meet = """
import os, pathlib, time
def meet(event, args):  # each waits with its draft written until the other has one too
    if event == "os.rename" and str(args[1]).endswith(".kernel"):
        pathlib.Path(f"{os.getpid()}.ready").touch()
        for _ in range(6000):
            if len(list(pathlib.Path().glob("*.ready"))) == 2:
                break
            time.sleep(0.01)
import sys; sys.addaudithook(meet)
"""
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(python, [meet + SOLVE] * 2, [copied] * 2)) == ["3.0 0"] * 2
    assert python(SOLVE, copied) == "3.0 1"
    assert len([*copied.rglob("*.kernel"), *copied.rglob("*.tmp")]) == 1


@pytest.mark.slow
def test_it_runs_uncached_where_nothing_can_be_written(copied):
    # A file where each folder would be: permissions would not stop root.
    (copied / "ellafast/_linalg/__pycache__").touch()
    (copied / "home").touch()
    assert python(SOLVE, copied) == "3.0 0"
    assert not list(copied.rglob("*.kernel"))


@pytest.mark.slow
def test_disabling_the_jit_applies_to_the_users_own_functions_only(copied):
    code = """
import gc, numba
from ellafast._jit.kernel import kernel
@kernel
def uses_numbas_library(x: float, n: int) -> float:
    return max(x**n, 1.0 * (min(n, int(x)) in (1, 2)))
print(uses_numbas_library(2.0, 3), type(numba.njit(lambda: 0)).__name__, gc.isenabled())
"""
    assert python(SOLVE + code, copied, NUMBA_DISABLE_JIT="1").splitlines() == ["3.0 0", "8.0 function True"]


FORK = """
import os, signal, sys, threading, time
import numpy as np
from ellafast._linalg.factor import solve_upper
from ellafast._runtime.limits import check_memory

def first_call():
    check_memory(10**6, "", "")
    solve_upper(np.triu(np.ones((2, 2))), x := np.array([5.0, 2.0]))
    return int(x[0])

def linger(event, args):
    if event == {event!r} and {name!r} in str(args[0]) and not inside.is_set():
        inside.set()
        time.sleep(0.3)

inside = threading.Event()
sys.addaudithook(linger)
threading.Thread(target=first_call).start()
assert inside.wait(60)
if not (child := os.fork()):
    signal.alarm(60)
    threading.Thread(target=lambda: os._exit(first_call())).start()
    time.sleep(60)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), first_call())
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_during_another_threads_first_call(copied):
    compiling = loading = FORK.format(event="open", name=".kernel")  # the first run fills the cache
    importing = FORK.format(event="import", name="psutil.")
    assert [python(code, copied) for code in (compiling, loading, importing)] == ["3 3"] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("ellafast._linalg.eigen.", "from ellafast._linalg.solvers import find_solver; find_solver('eigen')"),
        ("narwhals.", "from ellafast._input.libraries import frame_library; frame_library(Table())"),
    ],
    ids=["solver", "frames"],
)
def test_a_fork_during_another_threads_import(module, call):
    imports, call = call.split("; ")
    code = FORK.format(event="import", name=module).replace('check_memory(10**6, "", "")', call)
    assert python(f"{imports}\nclass Table: __array__ = None\n{code}", PACKAGE.parent) == "3 3"


@pytest.mark.slow
@pytest.mark.parametrize("bits", [32, 64])
def test_lapack_with_integers_of_either_width(copied, bits):
    code = f"""
import ctypes, llvmlite.binding, numpy as np
from ellafast._jit.kernel import Matrix, Vector, kernel
from ellafast._jit.lapack import call, decompose

def stand_in(name, count, places):
    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int{bits})] * count)
    def routine(*args):
        print(*[args[place][0] for place in places])
        if name == "dsyevd":
            for i in range(args[9][0]):
                args[8][i] = -1
        args[-1][0] = -4 if name == "dpotrf" else 0
    llvmlite.binding.add_symbol(f"ellafast_{{name}}", ctypes.cast(routine, ctypes.c_void_p).value)
    return routine

@kernel
def factor(M: Matrix) -> int:
    return call("dpotrf", "L", np.int32(len(M)), M, M.shape[1])

routines = stand_in("dpotrf", 5, [1, 3]), stand_in("dsyevd", 11, [2, 4, 7, 9])
print(factor(np.ones((2, 3))))
work = np.zeros(100)
print(decompose(np.eye(2), np.zeros(2), work), work[16:].any())
"""
    assert python(code, copied).splitlines() == ["2 3", "-4", "2 2 21 13", "True False"]


V1, V2 = "memory.limit_in_bytes", "memory.max"


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "expected"),
    [
        ("0::/a/b", [("/", "two", "cgroup2")], {f"two/a/b/{V2}": 5, f"two/a/{V2}": 7, f"two/c/{V2}": 1}, 5),
        ("0::/a/b", [("/", "two", "cgroup2")], {f"two/a/b/{V2}": "max", f"two/a/{V2}": 7}, 7),
        ("0::/", [("/", "two", "cgroup2")], {f"two/{V2}": 3, f"two/a/{V2}": 1}, 3),
        ("0::/a", [("/", "two", "cgroup2")], {f"two/a/{V2}": "max"}, np.inf),
        ("4:memory:/docker/a:1/b", [("/docker/a:1", "one", "cgroup")], {f"one/{V1}": 6, f"one/b/{V1}": 4}, 4),
        (
            "5:pids:/c\n4:cpu,memory:/a/b\n0::/",
            [("/", "pids", "cgroup"), ("/", "one", "cgroup"), ("/", "two", "cgroup2"), ("/", "disk", "ext4")],
            {f"one/a/b/{V1}": 2**63 - 4096, f"one/a/{V1}": 8, f"one/c/{V1}": 1},
            8,
        ),
    ],
    ids=["own", "parent's", "in a namespace", "none", "version 1 in a container", "both versions"],
)
def test_the_limit_of_the_processs_own_control_group(tmp_path, groups, mounts, files, expected):
    lines = [f"36 27 0:32 {root} {tmp_path / folder} rw shared:9 - {kind} none rw" for root, folder, kind in mounts]
    for name, text in (files | {"cgroup": groups, "mountinfo": "\n".join(lines)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert limits.cgroup_limit(tmp_path) == expected


def test_a_system_without_control_groups(tmp_path):
    assert limits.cgroup_limit(tmp_path) == np.inf


@pytest.mark.parametrize("platform", [sys.platform, "win32"])
@pytest.mark.parametrize(("machine", "container"), [(1e8, np.inf), (1e9, 1e8)])
def test_the_least_limit_holds(monkeypatch, platform, machine, container):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=machine))
    monkeypatch.setattr(limits, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(limits, "cgroup_limit", lambda: container)
    monkeypatch.setattr(limits, "_machine_memory", limits._machine_memory.__wrapped__)
    limits.check_memory(10**7, "this", "ask for less")
    for numbers in (10**7 + 1, np.int32(2**29)):
        with pytest.raises(MemoryError, match=r"the limit here is 0\.1 GB; ask for less"):
            limits.check_memory(numbers, "this", "ask for less")
