import json
import struct
import zlib
from pathlib import Path

from conftest import write_weights

RECORDS = Path(__file__).parents[2] / "crates/tegula-models/tests/models/detectors.json"


def write_detector(folder):
    """The tiny DETR of the Rust tests, with random weights."""
    record = json.loads(RECORDS.read_text())["detr"]
    write_weights(folder, record["shapes"])
    (folder / "config.json").write_text(json.dumps(record["config"]))
    (folder / "preprocessor_config.json").write_text(json.dumps(record["processor"]))
    return folder


def striped_png(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = bytes([0, *(column * 37 % 256 for column in range(width))]) * height
    parts = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))
