"""Writes the tiny models of the server's tests, two images and a sound into a new folder, for cpp/tasks*.cpp."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tegula-serve/tests"))
import sounds
import tiny

folder = Path(sys.argv[1])
folder.mkdir()
tiny.write_all(folder)
(folder / "a.png").write_bytes(tiny.png(1, side=32))
(folder / "b.png").write_bytes(tiny.png(2, side=48))
(folder / "a.wav").write_bytes(sounds.wav(3))
