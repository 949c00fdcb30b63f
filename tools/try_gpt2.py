"""Explains a training step of GPT-2 and tries its fixes, for docs/results.md. Needs a GPU, PyTorch and transformers.

python -m tools.try_gpt2
"""

import json
from pathlib import Path

import gpulab
from gpulab.timing.options import Work

FILE = Path(__file__).parents[1] / "data" / "gpt2_fixes.json"


def training_step() -> Work:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(use_cache=False, attn_implementation="eager")).train()
        tokens = torch.randint(model.config.vocab_size, (8, 1024))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> object:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def main() -> None:
    diagnosis = gpulab.explain(training_step())
    print(diagnosis, trials := diagnosis.try_fixes(), sep="\n")
    content = {
        "gpu": diagnosis.observation.model,
        "causes": [each.cause for each in diagnosis.findings],
        "verdict": trials.verdict,
        "seconds": {name: float(f"{trials.timings[name].seconds:.3g}") for name in trials.ranking},
    }
    FILE.write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    main()
