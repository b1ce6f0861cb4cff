"""Real measurements by Juan L. Gamella, Jonas Peters and Peter Bühlmann. See docs/results/light-tunnel.md."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.file_stream import Files

LATENTS = ["red", "green", "blue", "pol_1", "pol_2"]
SENSORS = ["current", "ir_1", "ir_2", "ir_3", "vis_1", "vis_2", "vis_3", "angle_1", "angle_2"]
DOMAINS = ["reference", *(f"{latent}_{shift}" for latent in LATENTS for shift in ("mid", "strong"))]


class LightTunnel(Files):
    """Nine sensors of a physical light tunnel. After a reference, each of ten domains shifts one of five latents."""

    most_rows = 1000

    def __init__(self, folder: Annotated[str, Field(description="holds lt_interventions_standard_v1's files")]) -> None:
        paths = [Path(folder).expanduser() / f"uniform_{name}.csv" for name in DOMAINS]
        if missing := [path.name for path in paths if not path.is_file()]:
            raise InputError(f"{folder} has no {missing[0]}; docs/results/light-tunnel.md says where to get the data")
        super().__init__(list(map(str, paths)), SENSORS, None, LATENTS)
