"""One contender's runs, in a process of its own so that the peak memory is its own too.

The argument is a folder with `request.json`. The process adds `seconds.json`, and a file of vectors for each seed.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from gpulab.timing.phases import phases


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    device, settings = request["device"], request["settings"]
    if device == "cpu":
        train = import_module("gpulab.peers.gensim_word2vec").train
    else:
        train = import_module("gpulab.kernels.word2vec.train").train_word2vec
        settings |= {"device": device, "progress": False}

    # A few words first, so that neither side's clock includes loading or compiling its code.
    few = folder / "few.txt"
    few.write_text("one two three\n" * 20, encoding="utf-8")
    train(few, **settings | {"min_count": 1})

    runs: list[Any] = []
    for seed in request["seeds"]:
        with phases(device=device) as split:
            vectors = train(Path(request["corpus"]), seed=seed, **settings)
        runs.append(split.seconds)
        vectors.save(str(folder / f"{seed}.vectors"), separately=["vectors"])
        del vectors
    (folder / "seconds.json").write_text(json.dumps(runs), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
