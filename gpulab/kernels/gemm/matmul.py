"""`gpulab.matmul`."""

import sys
from typing import Any

from gpulab.cuda.devices import Device
from gpulab.kernels.gemm.arguments import refuse_gradients
from gpulab.kernels.gemm.multiply import multiply


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    stream: Any = None,
    device: "str | Device" = "auto",
    path: str = "auto",
    tune: bool = False,
) -> Any:
    """`alpha * a @ b + beta * out` in float16, bfloat16 or float32, accumulated in float32.

    Operands are NumPy arrays or any library's device arrays, with any strides: pass `a.T` to transpose. Vectors and
    batches follow `numpy.matmul`. The result is `out` if given, and otherwise an array of the operands' library. On
    device arrays other than JAX's the call is asynchronous, and can be captured in a CUDA graph. On PyTorch's tensors
    it has gradients, and works under autocast and `torch.compile`.

    stream: where to run; by default the current stream of the arrays' library, with which any other is ordered.
    device: where NumPy operands go. Device arrays run where they are.
    path: "portable", "mma" or "wgmma" forces one family of kernels.
    tune: time the likeliest kernels once, remember the fastest on disk, and use it.
    """
    if (torch := sys.modules.get("torch")) is not None:
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
            # torch.compile can follow an import in this form only.
            from gpulab.kernels.gemm.pytorch import on_tensors

            return on_tensors(a, b, out, alpha, beta, stream, device, path, tune)
        if torch.is_grad_enabled():
            refuse_gradients(a, b, out)
        if isinstance(out, torch.Tensor):
            torch.autograd.graph.increment_version(out)
    return multiply(a, b, out, alpha, beta, stream, device, path, tune)
