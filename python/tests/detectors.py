import json
import struct
import zlib
from pathlib import Path

import numpy as np

RECORDS = Path(__file__).parents[2] / "crates/tegula-models/tests/models/detectors.json"


def write_detector(folder):
    """The tiny DETR of the Rust tests, with random weights."""
    record, random, header, data = json.loads(RECORDS.read_text())["detr"], np.random.default_rng(0), {}, b""
    for weight, shape in record["shapes"].items():
        is_scale = len(shape) == 1 and weight.endswith(("weight", "var"))
        values = random.normal(is_scale, 0.2, shape).astype("<f4").tobytes()
        header[weight] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    encoded = json.dumps(header).encode()
    folder.mkdir(parents=True)
    (folder / "model.safetensors").write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)
    (folder / "config.json").write_text(json.dumps(record["config"]))
    (folder / "preprocessor_config.json").write_text(json.dumps(record["processor"]))
    return folder


def striped_png(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = bytes([0, *(column * 37 % 256 for column in range(width))]) * height
    parts = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))
