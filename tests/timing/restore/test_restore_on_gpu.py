"""Each library's device memory is put back."""

import copy

import numpy as np
import pytest

import gpulab
from gpulab.cuda import arrays, driver, memory
from gpulab.timing.restore import checkpoint, images

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]


@pytest.mark.parametrize("library", ["torch", "cupy", "numba.cuda", "pycuda"])
@pytest.mark.parametrize("room", [True, False])
def test_every_call_sorts_the_same_keys(library, room, monkeypatch):
    if not room:
        monkeypatch.setattr(images, "_GPU_SHARE", 0)
    module, host = pytest.importorskip(library), np.random.default_rng(0).random(100_001, "f")
    upload = {"torch": lambda: module.from_numpy(host).cuda(), "cupy": lambda: module.asarray(host)}
    upload |= {"numba.cuda": lambda: module.to_device(host), "pycuda": lambda: arrays.to_device(host)}
    keys, firsts = upload[library]()[1:], set()

    def sort():
        firsts.add(arrays.to_host(arrays.layout_of(keys))[0])
        gpulab.parallel.sort(keys, out=keys)

    assert gpulab.measure(sort, budget=0.03).unrestored == () and firsts == {host[1]}
    assert np.array_equal(arrays.to_host(arrays.layout_of(keys)), np.sort(host[1:]))


def test_pycudas_bare_allocations_are_put_back():
    pycuda, value = driver.pycuda(), np.zeros(1, "u4")
    bare = pycuda.to_device(value)

    def bump():
        pycuda.memcpy_dtoh(value, bare)
        pycuda.memcpy_htod(bare, value + 1)

    gpulab.measure(bump, budget=0.02)
    assert pycuda.from_device_like(bare, value)[0] == 1


@pytest.mark.parametrize("fused", [False, True])
def test_explaining_a_training_step_takes_one_step(torch, fused):
    first = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64)).cuda()
    x, models = torch.randn(32, 64, device="cuda"), [first, copy.deepcopy(first)]

    def stepper(model):
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        return lambda: (optimizer.zero_grad(), model(x).cos().sum().backward(), optimizer.step())[0]

    explained, twin = map(stepper, models)
    assert "put back" not in gpulab.explain(explained, budget=0.05).verdict
    twin(), explained(), twin()
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)


def test_jaxs_new_arrays_are_put_back_unless_the_old_were_donated():
    jax = pytest.importorskip("jax")
    for donate in ((), (0,)):
        state, update = {"w": jax.numpy.zeros(9)}, jax.jit(lambda w: w + 1, donate_argnums=donate)
        timing = gpulab.measure(lambda s=state, f=update: s.update(w=f(s["w"])) or s["w"], budget=0.02)
        assert (timing.unrestored, float(state["w"][0]) > 1) == ((("s['w']",), True) if donate else ((), False))


def test_a_large_model_that_is_only_read_is_not_copied(torch, monkeypatch):
    monkeypatch.setattr(checkpoint, "ALL_UP_TO", 2**28)
    monkeypatch.setattr(checkpoint, "SOME_UP_TO", 2**26)
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(16)))
    x, taken, allocate = torch.ones(1, 4096, device="cuda"), [], memory.Buffer.__init__
    monkeypatch.setattr(memory.Buffer, "__init__", lambda self, size: taken.append(size) or allocate(self, size))
    assert gpulab.measure(torch.no_grad()(lambda: model(x)), budget=0.02, method="events").unrestored == ()
    assert 0 < sum(taken) < 2**27

    def damage():
        model[-1].weight.data[7, 7] += 1

    before = model[-1].weight[7, 7].item()
    assert gpulab.measure(damage, budget=0.02).unrestored == ("model['15']['weight']",)
    assert model[-1].weight[7, 7].item() == pytest.approx(before + 1)


def test_half_of_a_shared_buffer_on_the_gpu_is_not_all_of_it(torch):
    x = torch.rand(1000, device="cuda")
    out = 2 * x
    half = {"half": lambda: (torch.mul(x[:500], 2, out=out[:500]), out)[1]}
    with pytest.raises(gpulab.GpulabError, match="same buffer"):
        gpulab.race({"whole": lambda: torch.mul(x, 2, out=out)} | half)
    assert torch.equal(out, 2 * x)
