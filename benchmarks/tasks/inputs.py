"""The texts and photographs that the tasks work on."""

import functools
import io
from pathlib import Path

import skimage.data
from PIL import Image
from sklearn.datasets import load_sample_images

_SCRIPT = (Path(__file__).parents[1] / "speech/script.txt").read_text(encoding="utf-8")
SENTENCES = [line for line in _SCRIPT.splitlines() if line]
PARAGRAPHS = [paragraph.strip().replace("\n", " ") for paragraph in _SCRIPT.split("\n\n")]
TOPICS = ["travel", "cooking", "science", "politics"]
ARTICLE = (
    "The harbour at Whitby will close to fishing boats for six weeks this autumn while engineers repair its east pier, "
    "North Yorkshire Council said on Monday. Divers found in March that winter storms had washed out part of the "
    "foundations, leaving a hollow the size of a bus beneath the lighthouse. The work will cost four million pounds, "
    "most of which comes from the Environment Agency in London. A floating crane from Rotterdam will lower steel piles "
    "along the seaward face, and the gap behind them will be filled with concrete. "
    "Skippers say that the closure falls in the best weeks of the lobster season. They have been offered free berths "
    "in Scarborough and Hartlepool, but the longer journey will add two hours to each working day. Their association "
    "has asked the council to pay for the extra fuel, and to keep a narrow channel open at high tide. The council "
    "replied that the crane would block the whole entrance, and that waiting until spring could mean losing the pier "
    "altogether. Hotels and restaurants are also worried, because the pier is among the most visited places in "
    "England's north east. The west pier and the abbey will stay open, and the Royal National Lifeboat Institution "
    "will launch from the beach. The piers were rebuilt in stone three centuries ago, and were last repaired after a "
    "tidal surge flooded the lower town. A public meeting will be held at the Pavilion on Friday, and the first piles "
    "are due to arrive from the Netherlands in September."
)
QUESTIONS = [
    "How long will the harbour be closed?",
    "Who pays for most of the work?",
    "Where does the crane come from?",
    "When is the public meeting?",
]


@functools.cache
def photographs() -> list[bytes]:
    """Six JPEG files of about 640 by 430 pixels."""
    arrays = [skimage.data.coffee(), skimage.data.chelsea(), skimage.data.rocket(), skimage.data.astronaut()]
    files = [io.BytesIO() for _ in range(6)]
    for file, array in zip(files, [*arrays, *load_sample_images().images], strict=True):
        Image.fromarray(array).save(file, "JPEG", quality=92)
    return [file.getvalue() for file in files]


def decoded(files: list[bytes]) -> list[Image.Image]:
    return [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
