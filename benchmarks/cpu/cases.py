"""Reads models and inputs in ONNX's test-data layout: MODEL/model.onnx beside MODEL/test_data_set_N/input_K.pb."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy.typing as npt
import onnx

Feed: TypeAlias = dict[str, npt.NDArray[Any]]

DEFAULT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Case:
    """One input of one model: a row of the table."""

    folder: Path

    @property
    def model(self) -> Path:
        return self.folder.parent / "model.onnx"

    @property
    def name(self) -> str:
        label = self.folder / "label"
        return f"{self.folder.parent.name} {label.read_text().strip() if label.exists() else self.folder.name}"

    @property
    def tolerance(self) -> float:
        """The bound on each output's relative L2 error."""
        settings = self.folder.parent / "data.json"
        bounds = json.loads(settings.read_text()) if settings.exists() else {}
        return float(bounds.get("relative_l2", DEFAULT_TOLERANCE))

    def inputs(self) -> list[npt.NDArray[Any]]:
        """In the order of the model's inputs."""
        count = len(list(self.folder.glob("input_*.pb")))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(self.folder / f"input_{k}.pb")) for k in range(count)]


def find(folder: Path, pattern: str) -> list[Case]:
    return [Case(data_set) for data_set in sorted(folder.glob(f"{pattern}/test_data_set_*"))]
