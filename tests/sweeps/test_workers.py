import os
from contextlib import closing

from ccrl_avalanche.sweeps.workers import Workers

GROW = "import time; time.kept = b'x' * 400_000_000; time.sleep(1.1)"
"""joblib looks at a worker's memory at most once a second."""


def test_a_worker_that_has_grown_is_replaced_without_a_false_alarm(monkeypatch, recwarn):
    monkeypatch.setattr("ccrl_avalanche.sweeps.workers._load_libraries", int)
    with closing(Workers(1, 1)) as pool:
        first = pool.call(os.getpid)
        assert pool.call(exec, GROW) is None
        second = pool.call(os.getpid)
    assert isinstance(second, int) and second != first
    assert [str(warning.message) for warning in recwarn] == []
