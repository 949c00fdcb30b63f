"""How fast a device could train the network, from its ceilings alone."""

import math
from collections.abc import Iterator, Mapping

from gpulab.cuda.devices import Device
from gpulab.peers.alexnet import FLOAT16, LAYERS, Layer, Shape, layer_inputs
from gpulab.timing.ceilings import ceilings


def measure_ceilings(device: Device) -> Iterator[dict[str, float]]:
    """As a job, so that the notebook's own process never holds the GPU."""
    yield ceilings(device)


def step_flops() -> float:
    """The arithmetic of one image's forward and backward pass."""
    return sum(_flops(layer, shape) for layer, shape in layer_inputs())


def peak(rates: Mapping[str, float], precision: str) -> float:
    """Without tensor cores for a precision, it runs at float32's rate."""
    return rates.get(precision.lower(), rates["float32"])


def most_images(rates: Mapping[str, float], precision: str, batch: int) -> float:
    """Images per second, if each layer took only as long as its arithmetic or its memory traffic must."""
    itemsize, seconds = 2 if precision == FLOAT16 else 4, 0.0
    for layer, shape in layer_inputs():
        values = batch * (math.prod(shape) + math.prod(layer.output(shape))) + layer.width * layer.fan_in(shape)
        traffic = 2 * values * itemsize  # Each value on the way forward, and its gradient on the way back.
        seconds += max(batch * _flops(layer, shape) / peak(rates, precision), traffic / rates["memory"])
    return batch / seconds


def _flops(layer: Layer, shape: Shape) -> float:
    """One product forward, one for the weights' gradient, and one for the input's, which the images do not need."""
    return (2 if layer == LAYERS[0] else 3) * 2.0 * layer.fan_in(shape) * math.prod(layer.output(shape))
