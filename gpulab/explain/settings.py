"""The fixes that need no edit. Each wraps a callable, and holds only while that runs."""

import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from gpulab.errors import InputError
from gpulab.explain.causes.kernels import faster_products
from gpulab.explain.fixes import SIXTEEN_BITS, TF32
from gpulab.explain.observation import Observation
from gpulab.timing.options import Work
from gpulab.timing.replays import captured
from gpulab.timing.restore.reach import Found, walk

_FLOAT32_PRODUCT = r"sgemm|_ffma|_simt_|_scudnn|tf32|f32f32_f32"
_CONVOLUTION = r"conv|cudnn|fprop|dgrad|wgrad|im2col|vol2col|winograd|fft2d|lstm_cell|gru_cell"
_FIRST_BFLOAT16, _FIRST_TRITON = 80, 70
_IDLE = 0.15  # Of the wall time. With less, nothing that only spares the host can pay.


class Setting(NamedTuple):
    name: str
    lines: str
    """What to paste."""
    wrap: Callable[[Work], Work]
    precision: str = ""
    """What it computes in, where that changes."""
    prunes: bool = False
    """Whether it leaves out work whose result nothing uses."""


def settings_for(seen: Observation, work: Work) -> list[Setting]:
    """Those that could matter to this call, in the order in which they wrap it, from the inside out."""
    found = list({"torch": _of_torch, "cupy": _of_cupy, "jax": _of_jax}.get(seen.library, lambda *_: ())(seen, work))
    idle = seen.wall - (seen.gpu or 0) > _IDLE * seen.wall
    if idle and (pools := ThreadpoolController()).lib_controllers:
        lines = "import threadpoolctl\nthreadpoolctl.threadpool_limits(1)"
        found.insert(0, Setting("one CPU thread", lines, _within(partial(pools.limit, limits=1))))
    if idle and seen.gpu and seen.library in _GRAPHS:
        found.append(Setting("CUDA graph", _GRAPHS[seen.library], _as_graph))
    return found


_REUSE = "  # in place of the call. Copy new inputs into the same arrays: no Python runs again."
_GRAPHS = {
    "torch": "graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph):\n    result = fn()\n"
    f"graph.replay(){_REUSE}",
    "cupy": "with cupy.cuda.Stream() as stream:\n    stream.begin_capture()\n    result = fn()\n"
    f"    graph = stream.end_capture()\ngraph.launch(){_REUSE}",
}


def _of_torch(seen: Observation, work: Work) -> Iterator[Setting]:
    torch, faster = sys.modules["torch"], faster_products(seen.model, seen.capability)
    reached = [visit.found.thing for visit in walk([Found(work, "")], {})]
    modules = [each for each in reached if isinstance(each, torch.nn.Module)]
    inner = {id(child) for each in modules for child in each.children()}
    models = [each for each in modules if id(each) not in inner]
    if seen.capability >= _FIRST_TRITON and not _ran(seen, "^triton_"):
        # Compiling an optimizer's step would change its settings and move its state.
        if any(isinstance(each, torch.optim.Optimizer) for each in reached):
            yield Setting("torch.compile", "model.compile()", partial(_with_compiled_models, torch, models))
        else:
            yield Setting("torch.compile", "fn = torch.compile(fn)", partial(_compiled, torch), prunes=True)
    configs = [each.config for each in modules if getattr(each, "_supports_sdpa", False) is True]
    if eager := [each for each in configs if getattr(each, "_attn_implementation", None) == "eager"]:
        switch = partial(_assigned, *((each, "_attn_implementation", "sdpa") for each in eager))
        yield Setting("fused attention", 'model.set_attn_implementation("sdpa")', _within(switch))
    if _ran(seen, _FLOAT32_PRODUCT) and SIXTEEN_BITS in faster:
        kind = "bfloat16" if seen.capability >= _FIRST_BFLOAT16 else "float16"
        autocast = partial(torch.autocast, "cuda", getattr(torch, kind), cache_enabled=False)
        lines = f'fn = torch.autocast("cuda", torch.{kind}, cache_enabled=False)(fn)'
        lines += "  # To train, also scale the loss with torch.amp.GradScaler." * (kind == "float16")
        yield Setting("autocast", lines, _within(autocast), kind)
    if _ran(seen, "sgemm|_ffma|_simt_") and TF32 in faster:
        yield Setting("TF32", 'torch.set_float32_matmul_precision("high")', _within(partial(_tf32, torch)), "TF32")
    if convolutions := [each for each in modules if isinstance(each, torch.nn.Conv2d | torch.nn.ConvTranspose2d)]:
        lines = "model.to(memory_format=torch.channels_last)"
        yield Setting("channels last", lines, _channels_last(torch, convolutions))
    if _ran(seen, _CONVOLUTION):
        cudnn = "torch.backends.cudnn"
        lines = f"{cudnn}.enabled = {cudnn}.benchmark = True\n{cudnn}.deterministic = False"
        yield Setting("cuDNN's autotuner", lines, partial(_autotuned, torch))
        for name, flag in (("no autotuner", "benchmark"), ("no cuDNN", "enabled")):
            if getattr(torch.backends.cudnn, flag):
                switch = partial(_assigned, (torch.backends.cudnn, flag, False))
                yield Setting(name, f"{cudnn}.{flag} = False", _within(switch))


def _of_cupy(seen: Observation, work: Work) -> Iterator[Setting]:
    cupy = sys.modules["cupy"]
    if _ran(seen, "sgemm|_ffma|_simt_") and TF32 in faster_products(seen.model, seen.capability):
        lines = 'import os\nos.environ["CUPY_TF32"] = "1"  # before CuPy is imported'
        yield Setting("TF32", lines, _within(partial(_cupy_tf32, cupy)), "TF32")
    if seen.trace and any(call.name == "cudaMalloc" for call in seen.trace.calls):
        pooled = partial(cupy.cuda.using_allocator, cupy.cuda.MemoryPool().malloc)
        yield Setting("memory pool", "cupy.cuda.set_allocator(cupy.cuda.MemoryPool().malloc)", _within(pooled))


def _of_jax(seen: Observation, work: Work) -> Iterator[Setting]:
    jax = sys.modules["jax"]
    lines = "fn = jax.jit(fn)  # and pass its arrays as arguments"
    yield Setting("jax.jit", lines, partial(_jitted, jax), prunes=True)
    if _ran(seen, "gemm|dot|nvjet") and seen.capability >= _FIRST_BFLOAT16:
        lines = 'jax.config.update("jax_default_matmul_precision", "BF16_BF16_F32")'
        yield Setting("bfloat16", lines, _within(partial(jax.default_matmul_precision, "BF16_BF16_F32")), "bfloat16")


def _ran(seen: Observation, pattern: str) -> bool:
    return any(re.search(pattern, name) for name in {op.name for op in (seen.trace.kernels if seen.trace else ())})


def _within(context: Callable[[], AbstractContextManager[Any]]) -> Callable[[Work], Work]:
    def run(work: Work) -> object:
        with context():
            return work()

    return lambda work: partial(run, work)


@contextmanager
def _assigned(*places: tuple[object, str, object]) -> Iterator[None]:
    with ExitStack() as undo:
        for owner, name, value in places:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def _tf32(torch: Any) -> Iterator[None]:
    """From PyTorch 2.9, that call also sets each backend's own precision, which otherwise follows the global one."""
    backends = [getattr(each, "matmul", None) for each in (torch.backends.cuda, torch.backends.mkldnn)]
    with ExitStack() as undo:
        for each in backends:
            if hasattr(each, "fp32_precision"):
                undo.callback(setattr, each, "fp32_precision", getattr(each, "fp32_precision"))  # noqa: B009
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("high")
        yield


@contextmanager
def _cupy_tf32(cupy: Any) -> Iterator[None]:
    linalg = cupy._core._routines_linalg
    before = linalg.get_compute_type(cupy.float32)
    linalg.set_compute_type(cupy.float32, linalg.COMPUTE_TYPE_TF32)
    try:
        yield
    finally:
        linalg.set_compute_type(cupy.float32, before)


def _channels_last(torch: Any, convolutions: list[Any]) -> Callable[[Work], Work]:
    """The inputs are converted and the weights left alone, which costs a little more than the pasted line does."""

    def convert(_: object, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return (args[0].contiguous(memory_format=torch.channels_last), *args[1:]) if args[0].ndim == 4 else args

    # The same hooks in every call, or compiled code would be compiled again each time.
    hooks = [(each, "_forward_pre_hooks", each._forward_pre_hooks | {-1: convert}) for each in convolutions]
    return _within(partial(_assigned, *hooks))


def _compiled(torch: Any, work: Work) -> Work:
    # Dynamo keeps its code with a function's, and allows only so many versions of one.
    return torch.compile(eval("lambda: work()", {"work": work, "__name__": __name__}))  # type: ignore[no-any-return]


def _with_compiled_models(torch: Any, models: list[Any], work: Work) -> Work:
    """As `Module.compile` does."""
    places = [(each, "_compiled_call_impl", torch.compile(each._call_impl)) for each in models]
    return _within(partial(_assigned, *places))(work)


def _autotuned(torch: Any, work: Work) -> Work:
    """cuDNN's choices are remembered by shape and by thread. In a new thread they are made afresh, and spoil none."""
    thread, cudnn = ThreadPoolExecutor(1), torch.backends.cudnn
    flags = (cudnn, "enabled", True), (cudnn, "benchmark", True), (cudnn, "deterministic", False)

    def there(stream: Any, gradients: bool) -> object:
        with torch.cuda.stream(stream), torch.set_grad_enabled(gradients), _assigned(*flags):
            torch.cuda.set_device(stream.device)
            with torch.autograd.set_multithreading_enabled(False):
                return work()

    return lambda: thread.submit(there, torch.cuda.current_stream(), torch.is_grad_enabled()).result()


def _jitted(jax: Any, work: Work) -> Work:
    """Its arrays become arguments. As constants, the compiler could work the whole result out in advance."""
    try:
        with jax.checking_leaks():
            closed, shapes = jax.make_jaxpr(lambda: work(), return_shape=True)()
    except Exception as error:
        if str(error).startswith("Leaked"):
            raise InputError("It stores arrays outside itself. Pass them in, and return the new ones.") from None
        raise
    compiled = jax.jit(lambda arrays: jax.core.eval_jaxpr(closed.jaxpr, arrays))
    return lambda: jax.tree.unflatten(jax.tree.structure(shapes), compiled(closed.consts))


def _as_graph(work: Work) -> Work:
    graph, result = captured(work)

    def replay() -> object:
        graph.launch()
        return result

    return replay
