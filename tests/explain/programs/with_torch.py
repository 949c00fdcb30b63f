import gc

import numpy as np
import torch
from twins import LARGE, MEDIUM, SIDE, Twins, python_work, registry

PROGRAMS, program = registry()


def rand(*shape, dtype=torch.float32):
    return torch.rand(shape, dtype=dtype, device="cuda")


@program
def too_small():
    x, host = rand(100), np.ones(100, np.float32)
    return Twins(lambda: (x * 2).sum(), lambda: (host * 2).sum())


@program
def tiny_launches():
    x = rand(300, 1000)

    def slow():
        for row in x:
            row.mul_(1.0001)

    return Twins(slow, lambda: x.mul_(1.0001))


@program
def hidden_syncs():
    x = rand(MEDIUM)

    def slow():
        total = 0.0
        for _ in range(100):
            total += x.mul_(1.0001).sum().item()
        return total

    def fixed():
        sums = [x.mul_(1.0001).sum() for _ in range(100)]
        return torch.stack(sums).sum().item()

    return Twins(slow, fixed)


@program
def hidden_syncs_of_tiny_kernels():
    x = rand(1000)

    def slow():
        return sum(x.sum().item() for _ in range(100))

    return Twins(slow, lambda: torch.stack([x.sum() for _ in range(100)]).sum().item())


@program
def transfers():
    x = rand(MEDIUM // 4)

    def slow():
        y = x
        for _ in range(5):
            y = (y * 2).cpu().cuda()
        return y

    def fixed():
        y = x
        for _ in range(5):
            y = y * 2
        return y

    return Twins(slow, fixed)


@program
def pageable_memory():
    pageable = torch.ones(MEDIUM * 2)
    pinned = pageable.pin_memory()
    return Twins(lambda: pageable.cuda().sum(), lambda: pinned.cuda().sum())


@program
def allocations():
    gc.collect()
    torch.cuda.empty_cache()  # Or the temporary could share a cached block with a live tensor.
    x = rand(LARGE)

    def run(release):
        for _ in range(5):
            (x * 2).sum()
            if release:
                torch.cuda.empty_cache()

    return Twins(lambda: run(True), lambda: run(False))


@program
def serial_kernel():
    x = rand(2**16, 2)
    return Twins(lambda: x.cumsum(0), lambda: torch.stack([column.cumsum(0) for column in x.T], 1))


@program
def host_bound():
    x = rand(LARGE)
    return Twins(lambda: x * float(python_work()), lambda: x * 2.0)


@program
def low_bandwidth():
    x, out = rand(SIDE, SIDE), rand(SIDE, SIDE)
    return Twins(lambda: torch.add(x.T, 1, out=out), lambda: torch.add(x, 1, out=out), {"nbytes": 2 * x.nbytes})


@program
def precision():
    double, single = rand(LARGE, dtype=torch.float64), rand(LARGE)
    return Twins(lambda: (double * 2 + 1).sqrt(), lambda: (single * 2 + 1).sqrt())


@program
def precision_of_products():
    a = rand(4096, 4096)

    def product(allowed):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        return a @ a

    return Twins(lambda: product(False), lambda: product(True))


@program
def unaligned():
    odd, padded = rand(4095, 4095, dtype=torch.float16), rand(4096, 4096, dtype=torch.float16)
    return Twins(lambda: odd @ odd, lambda: padded @ padded)


@program
def no_gpu_work():
    host = torch.ones(MEDIUM)
    x = host.cuda()
    return Twins(lambda: host.sin(), lambda: x.sin())


@program
def healthy_training_step():
    layers = [torch.nn.Linear(4096, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 4096)]
    model = torch.nn.Sequential(*layers).to("cuda", torch.bfloat16)
    x, optimizer = rand(16384, 4096, dtype=torch.bfloat16), torch.optim.SGD(model.parameters(), lr=1e-6)

    def step():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return Twins(None, step)


@program
def healthy_overlap():
    a, host, stream = rand(8192, 8192, dtype=torch.float16), torch.ones(MEDIUM).pin_memory(), torch.cuda.Stream()
    landing = rand(MEDIUM)

    def overlapped():
        product = a @ a
        with torch.cuda.stream(stream):
            landing.copy_(host, non_blocking=True)
        return product

    return Twins(None, overlapped)


@program
def healthy_wait_then_copy():
    a = rand(8192, 8192, dtype=torch.float16)
    return Twins(None, lambda: (a @ a)[0].cpu())


@program
def healthy_graph():
    x, graph = rand(MEDIUM), torch.cuda.CUDAGraph()
    x.mul_(1.0001)
    with torch.cuda.graph(graph):
        for _ in range(50):
            x.mul_(1.0001)
    return Twins(None, lambda: (graph.replay(), x)[1])
