"""Tuned kernels, in which there is nothing to find: cuBLAS's, gpulab's, and those of ordinary models."""

from functools import partial

import torch

import gpulab
from gpulab.resources import data_path
from tools.insides import CASES, Case, case
from tools.insides.launches import LARGE, bound, over

PRODUCTS = [(4096, 4096, 4096), (16, 8192, 8192), (128, 4096, 4096), (5124, 2049, 2561), (8457, 35, 4096)]


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda", dtype=dtype)


def product(multiply, m, n, k, dtype, _):
    return partial(multiply, random(m, k, dtype=dtype), random(k, n, dtype=dtype))


for owner, multiply in {"cublas": torch.mm, "gpulab": gpulab.matmul}.items():
    for shape in PRODUCTS:
        for dtype in ("float16", "float32"):
            make = partial(product, multiply, *shape, getattr(torch, dtype))
            CASES[f"{owner}_{'x'.join(map(str, shape))}_{dtype}"] = Case(make, "", "healthy")


@case()
def wide_copy(_):
    return bound(over(LARGE // 4, "wide_copy"))


@case()
def gpulab_sum(_):
    return partial(gpulab.parallel.sum, torch.randint(2**20, (2**26,), device="cuda", dtype=torch.int32))


@case()
def gpulab_sort(_):
    return partial(gpulab.parallel.sort, torch.randint(2**30, (2**24,), device="cuda", dtype=torch.int32))


@case()
def gpulab_collatz(_):
    return partial(gpulab.parallel.longest_collatz, 10**7)


def kmeans(points, features, clusters):
    x = random(points, features)
    return partial(gpulab.KMeans(clusters, init=x[:clusters].cpu().numpy(), max_iter=3).fit, x)


@case()
def gpulab_kmeans(_):
    return kmeans(10**6, 128, 1000)


@case()
def gpulab_narrow_kmeans(_):
    return kmeans(4 * 10**6, 32, 10)


@case()
def gpulab_seeded_kmeans(_):
    return partial(gpulab.KMeans(100, max_iter=1, random_state=0).fit, random(10**6, 64))


@case()
def gpulab_word2vec(_):
    import lzma

    with lzma.open(data_path("wordnet.txt.xz"), "rt") as text:
        sentences = [line.split() for line in text.readlines(400_000)]
    return partial(gpulab.train_word2vec, sentences, epochs=40)


@case()
def torch_transformer(_):
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True).cuda().bfloat16()
    x = random(16, 1024, 1024, dtype=torch.bfloat16)
    return lambda: torch.autograd.grad(layer(x).sum(), list(layer.parameters()))


@case()
def torch_convolutions(_):
    nn = torch.nn
    layers = nn.Sequential(nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
    layers.to("cuda", torch.float16, memory_format=torch.channels_last)
    x = random(128, 64, 112, 112, dtype=torch.float16).to(memory_format=torch.channels_last)
    return lambda: torch.autograd.grad(layers(x).sum(), list(layers.parameters()))


@case()
def torch_reductions(_):
    x = random(8192, 8192)
    return lambda: (x.sum(0), x.sum(1), x.softmax(1), x.cumsum(1), x.argmax(1))


@case()
def torch_sort(_):
    return random(2**24).sort


@case()
def torch_embedding(_):
    return partial(torch.index_select, random(2**17, 512), 0, torch.randint(2**17, (2**17,), device="cuda"))
