"""Time a few runs on one CPU core and on a GPU of the same machine.

python benchmarks/speed/devices.py [JOB...]
"""

import sys
import tempfile
from typing import Any

import ccrl_avalanche

JOBS: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    "conv_vae": ("replay", "sprites", "conv_vae", {"domains": 3}),
    "learner-images": ("refit", "sprites", "flow", {"domains": 5}),
    "learner-table": ("refit", "mixed_gauss", "flow", {}),
    "gem": ("gem", "mixed_gauss", "vae", {"domains": 3, "epochs": 10, "compile": "off"}),
}

for name in sys.argv[1:] or JOBS:
    strategy, stream, model, settings = JOBS[name]
    for device in ("cpu", "cuda"):
        with tempfile.TemporaryDirectory() as out:
            quiet: dict[str, Any] = {"out": out, "plots": False, "progress": False, "threads": 1}
            found = ccrl_avalanche.run(strategy, stream, model, device=device, **quiet, **settings)
        print(f"{name} on {device}: {found['train_seconds']:.1f} s, mcc_within {found['mcc_within']:.3f}", flush=True)
