"""Runs a function in new processes that have several CPU devices.

``launch(module.function, devices=4)`` or ``launch(module.function, processes=2)`` returns one
result for each process. The function takes no arguments and lives in a test file.
"""

import importlib.util
import inspect
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def launch(function, *, devices=1, processes=1, timeout=300):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    tests = Path(__file__).parent
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    environment |= {"PYTHONPATH": os.pathsep.join(map(str, [tests, tests.parent]))}
    command = [sys.executable, __file__, inspect.getfile(function), function.__name__, address]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, str(rank)) for rank in range(processes)]
        children = [
            subprocess.Popen([*command, str(processes), str(rank), output], env=environment)
            for rank, output in enumerate(outputs)
        ]
        try:
            codes = [child.wait(timeout) for child in children]
        finally:
            for child in children:
                child.kill()
        assert codes == [0] * processes
        return [pickle.loads(output.read_bytes()) for output in outputs]


def _serve(path, name, address, processes, rank, output):
    import jax

    if int(processes) > 1:
        jax.distributed.initialize(
            address,
            int(processes),
            int(rank),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    spec = importlib.util.spec_from_file_location("launched", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    Path(output).write_bytes(pickle.dumps(getattr(module, name)()))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
