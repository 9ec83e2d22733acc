"""The process's limits are respected, and its settings are left as they were."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

from gibbsprior.core import resources
from gibbsprior.core.checks import require_memory
from gibbsprior.core.threads import one_blas_thread


@pytest.fixture
def fresh():
    resources.cores.cache_clear(), resources._limit.cache_clear()
    yield
    resources.cores.cache_clear(), resources._limit.cache_clear()


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("0::/hidden/by/the/container", "memory.max"),
        ("4:memory:/job/step", "memory/job/step/memory.limit_in_bytes"),
    ],
)
def test_a_control_group_limits_memory(line, file, fresh, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f"{2**30}\n")
    (tmp_path / "membership").write_text(line)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    with pytest.raises(ValueError, match="of memory available"):
        require_memory("This", (2**26,), "")


def test_slurm_limits_memory_and_cores(fresh, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1024")
    assert resources.cores() == 1
    assert resources.available_memory() < 2**30


def test_overlapping_threads_restore_blas():
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def first():
        with one_blas_thread():
            first_in.set(), second_in.wait()
        first_out.set()

    def second():
        first_in.wait()
        with one_blas_thread():
            second_in.set(), first_out.wait()

    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        before = threadpoolctl.threadpool_info()
        for future in [pool.submit(first), pool.submit(second)]:
            future.result()
        assert threadpoolctl.threadpool_info() == before


@pytest.mark.slow
@pytest.mark.arviz
def test_sampling_needs_no_cache_folder(tmp_path):
    (tmp_path / "file").touch()
    code = (
        "import gibbsprior as gp; gp.Posterior(gp.GibbsPrior(gp.LpBall(1, 2)), 1, [1], 1).sample()"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "file" / "cache")}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0
