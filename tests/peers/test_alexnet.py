import pytest

from gpulab.cuda.devices import cpu
from gpulab.peers import alexnet
from gpulab.studies.generations.limits import step_flops
from gpulab.studies.generations.training import require_accurate

torch = pytest.importorskip("torch", reason="not run: needs PyTorch")


@pytest.fixture
def trainer():
    return alexnet.Trainer(2)


def test_the_table_of_layers_gives_the_networks_shapes(trainer):
    x, shapes = trainer.images, {}
    for (layer, shape), module in zip(alexnet.layer_inputs(), trainer.model, strict=True):
        x = module(x)
        shapes[layer.name] = layer.output(shape)
        assert x[0].numel() == torch.Size(shapes[layer.name]).numel()
    assert [shapes[name] for name in ("conv1", "conv2", "conv5", "pool5", "fc8")] == [
        (96, 23, 23),
        (256, 11, 11),
        (256, 5, 5),
        (256, 2, 2),
        (1000, 1, 1),
    ]


def test_the_arithmetic_is_what_pytorch_counts_forward_and_thrice_that_but_for_the_images(trainer):
    from torch.utils.flop_counter import FlopCounterMode

    def flops(module):
        with FlopCounterMode(display=False) as counter:
            module(trainer.images[:1])
        return counter.get_total_flops()

    assert step_flops() == 3 * flops(trainer.model) - flops(trainer.model.conv1)


def test_steps_lower_the_loss(trainer):
    before = trainer.loss().item()
    trainer.step()
    assert trainer.loss().item() < before


def test_each_pass_can_be_repeated(trainer):
    works = trainer.passes() | trainer.layer_passes()
    assert len(works) == 2 + 2 * len(alexnet.LAYERS)
    for work in works.values():
        torch.testing.assert_close(work(), work())


def test_float16_rounds_but_passes_its_check(trainer):
    exact = trainer.exact_answers(2)
    trainer.move(cpu(), alexnet.FLOAT16)
    assert require_accurate(trainer.answers(2), exact, alexnet.FLOAT16)["error"] > 2e-4


@pytest.mark.parametrize(
    ("stack", "switches"),
    [
        ((alexnet.CUDNN_OFF, alexnet.FLOAT32), (False, False, False, False)),
        ((alexnet.AUTOTUNED, alexnet.FLOAT16), (True, True, False, False)),
        ((alexnet.HEURISTIC, alexnet.TF32), (True, False, True, True)),
    ],
)
def test_a_stack_sets_every_switch(stack, switches, monkeypatch):
    cudnn, products = torch.backends.cudnn, torch.backends.cuda.matmul
    places = [(cudnn, "enabled"), (cudnn, "benchmark"), (cudnn, "allow_tf32"), (products, "allow_tf32")]
    for (owner, name), wanted in zip(places, switches, strict=True):
        monkeypatch.setattr(owner, name, not wanted)
    alexnet.Stack(*stack).apply()
    assert tuple(getattr(*place) for place in places) == switches
