"""What to do about each cause: the idea, and then how each library spells it."""

from collections.abc import Sequence

_FIXES: dict[str, dict[str, str]] = {
    "first_call": {
        "": "Call it once to warm up, and keep the process alive. Leave the first call out of any timing.",
        "pycuda": "Keep `SourceModule`'s disk cache on, or load a cubin built in advance.",
        "cupy": "Keep `CUPY_CACHE_DIR` between runs.",
        "torch": "With `torch.compile`, keep `TORCHINDUCTOR_CACHE_DIR` between runs.",
        "numba": "`@cuda.jit(cache=True)` keeps the compiled kernel on disk.",
        "jax": "Set `jax_compilation_cache_dir` to keep compiled code on disk.",
    },
    "recompiles": {},
    "too_small": {
        "": "Stay on the CPU, or give each call far more data. `gpulab.sweep` finds the size at which the GPU pays.",
        "torch": "Stack many inputs into one batch.",
        "jax": "`jax.vmap` runs many inputs as one batch.",
    },
    "tiny_launches": {},
    "hidden_syncs": {
        "": "Keep intermediate values on the GPU, and read them once at the end or every so many steps.",
        "pycuda": "`.get()`, `memcpy_dtoh`, `In`, `Out` and `Context.synchronize()` all wait.",
        "cupy": "`float(x)`, `.get()`, `if x > 0:`, `print(x)` and boolean masks all wait. Mask with `cupy.where`.",
        "torch": "`.item()`, `.cpu()`, `if x > 0:`, `print(x)` and boolean masks all wait. Mask with `torch.where`.",
        "numba": "`copy_to_host()`, indexing a device array and `cuda.synchronize()` all wait.",
        "jax": "`float(x)`, `if x > 0:` and `block_until_ready()` all wait. Use `jax.lax.cond` or `while_loop`.",
    },
    "transfers": {
        "": "Copy the data to the GPU once, do every step there, and bring back only the result.",
        "pycuda": "Pass arrays from `gpuarray.to_gpu`: `In`, `Out` and `InOut` copy at every launch.",
        "cupy": "Move `cupy.asarray` and `.get()` out of the loop, and use CuPy's functions in place of NumPy's.",
        "torch": 'Move `.to("cuda")` and `.cpu()` out of the loop, and create tensors with `device="cuda"`.',
        "numba": "Pass arrays from `cuda.to_device`: a NumPy argument is copied in and out at every launch.",
        "jax": "Pass arrays from `jax.device_put`: a NumPy argument is copied at every call.",
    },
    "pageable_memory": {
        "": "Allocate the host buffer once, in pinned memory, and reuse it.",
        "pycuda": "Use `pycuda.driver.pagelocked_empty`, and `.get(ary=buffer)` to copy back.",
        "cupy": "Use `cupyx.empty_pinned`, and `.get(out=buffer)` to copy back.",
        "torch": "Use `.pin_memory()` or `DataLoader(pin_memory=True)`, and `buffer.copy_(x)` to copy back.",
        "numba": "Use `cuda.pinned_array`, and `copy_to_host(buffer)` to copy back.",
        "jax": 'Put it on a sharding with `memory_kind="pinned_host"`.',
    },
    "communication": {
        "": "Explain each rank's trace: if one spends far less time in NCCL, the others wait for it. Otherwise give "
        "each GPU more work for each exchange, or send fewer bytes. `NCCL_DEBUG=INFO` names the links in use.",
        "torch": "With DDP, accumulate gradients under `no_sync()`, or register `bf16_compress_hook`.",
    },
    "allocations": {
        "": "Allocate once and reuse the memory. Freeing it also waits for the GPU.",
        "pycuda": "Make arrays outside the function, or pass `allocator=pycuda.tools.DeviceMemoryPool().allocate`.",
        "cupy": "Leave the memory pool on, do not call `free_all_blocks()`, and pass `out=`.",
        "torch": "Do not call `torch.cuda.empty_cache()`, and pin host buffers only once.",
        "numba": "Make arrays with `cuda.device_array` outside the function, and pass no NumPy arrays to kernels.",
        "jax": "Leave `XLA_PYTHON_CLIENT_ALLOCATOR` at its default, and use `donate_argnums`.",
    },
    "serial_kernel": {},
    "host_bound": {
        "": "Speed up that host code, do it in advance, or run it after a launch so that the GPU works meanwhile.",
        "cupy": "Where it is NumPy, CuPy's function of the same name runs on the GPU.",
        "torch": "`torch.compile` removes Python's own overhead.",
        "numba": "`@numba.njit` compiles host loops.",
        "jax": "`jax.jit` on the whole step removes Python's own overhead.",
    },
    "low_bandwidth": {
        "": "Let neighbouring threads touch neighbouring addresses, and pass over the data only once.",
        "pycuda": "Make `threadIdx.x` the index of the last axis.",
        "cupy": "Keep arrays C-contiguous, and join passes with `@cupy.fuse()`.",
        "torch": "Keep tensors contiguous, and join passes with `torch.compile`.",
        "numba": "Make the first value of `cuda.grid` the index of the last axis.",
        "jax": "Join passes under one `jax.jit`.",
    },
    "uncoalesced": {},
    "bank_conflicts": {
        "": "Let neighbouring threads use neighbouring words of shared memory. Where they walk down a column, pad each "
        "row by one element, as in `tile[32][33]`."
    },
    "divergence": {
        "": "Give the 32 threads of a warp the same branches and loop counts: group the work by its kind or its "
        "length, branch on the warp's index, or let a whole warp share each long task."
    },
    "atomic_contention": {},
    "host_memory": {
        "": "Copy the array to the GPU once, and pass that copy in place of pinned, mapped or managed memory.",
        "pycuda": "Use `gpuarray.to_gpu`.",
        "cupy": "Use `cupy.asarray`, with the default allocator.",
        "torch": 'Use `.to("cuda")`.',
        "numba": "Use `cuda.to_device` in place of `cuda.mapped_array`.",
    },
    "low_occupancy": {},
    "register_spills": {
        "": "Index a thread's arrays only by constants, in loops that `#pragma unroll` can unroll, or move them to "
        "shared memory. Keep fewer values alive at once, and loosen any `__launch_bounds__` or `-maxrregcount`.",
        "numba": "`cuda.local.array` stays in registers only if every index is a constant.",
        "torch": "In Triton, use smaller blocks or a higher `num_warps`.",
    },
    "precision": {"": "If the result allows it, use fewer bits."},
    "unaligned": {
        "": "Pad every dimension of the product to a multiple of 8, and avoid slices that start at odd offsets.",
        "cupy": "Allocate the padded shape, or use `cupy.pad` once.",
        "torch": "Round layer and vocabulary sizes up, or use `torch.nn.functional.pad` once.",
        "jax": "Allocate the padded shape, or use `jax.numpy.pad` once.",
    },
    "unfused": {},
    "layout": {},
    "algorithm": {},
    "graph_breaks": {
        "": "`torch.compile(fullgraph=True)` stops at each break and names it. Move `.item()`, `print` and branches on "
        "a tensor's values out of the function, or use `torch.where` or `torch.cond`."
    },
    "throttled": {"": "Check cooling and the power limit with `nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE`."},
    "shared_gpu": {"": "Find the other process with `nvidia-smi`. Wait for it, or choose another GPU."},
    "no_gpu_work": {
        "": "Small or serial work is often fastest where it is. To use the GPU, put the inputs there.",
        "pycuda": "Use `gpuarray.to_gpu`, and launch a kernel on the result.",
        "cupy": "Use `cupy.asarray`, and CuPy's functions in place of NumPy's.",
        "torch": 'Call `.to("cuda")` on the model and on its inputs.',
        "numba": "Use `@cuda.jit`: `@njit` runs on the CPU.",
        "jax": "Check that `jax.devices()` lists the GPU.",
    },
}

# Where a cause has several kinds, the advice follows the work that was found, and what the card does faster.
KERNELS_BUILT, AUTOTUNER, PTX = "kernels built", "autotuner", "PTX"
PYTHON_LOOP, LIBRARYS_LOOP, MANY_OPERATORS = "Python loop", "library's loop", "many operators"
OWN_KERNEL, LIBRARYS_KERNEL = "own kernel", "library's kernel"
FEW_BLOCKS, SMALL_BLOCKS, MUCH_SHARED, MANY_REGISTERS = "few blocks", "small blocks", "much shared", "many registers"
FLOAT32_INSIDE = "float32 inside"
OWN_ACCESS, LIBRARYS_ACCESS = "own access", "library's access"
GLOBAL_ATOMICS, SHARED_ATOMICS, LIBRARYS_ATOMICS = "global atomics", "shared atomics", "library's atomics"
CHAINS, ATTENTION, OPTIMIZER = "chains", "attention", "optimizer"
CHANNELS_LAST, STRIDED_COPY, STRIDED_UPLOAD = "channels last", "strided copy", "strided upload"
CUDNN_CHOICE, CUDNN_OFF, FUSED_BACKEND, INDEXING, FILLING = "cuDNN", "no cuDNN", "backend", "indexing", "filling"
LOADER, REDUCTION = "loader", "reduction"
FLOAT32, SIXTEEN_BITS, TF32 = "float32", "16 bits", "TF32"
_VARIANTS: dict[str, dict[str, str]] = {
    KERNELS_BUILT: {
        "": "Build each kernel once, outside the function, and pass what changes as arguments.",
        "pycuda": "Move `SourceModule(...)` and `get_function` out of it.",
        "cupy": "Keep one `RawKernel` or `ElementwiseKernel`, and format no values into its source.",
        "torch": "Call `torch.compile` once. `TORCH_LOGS=recompiles` says why; `dynamic=True` lets shapes vary.",
        "numba": "Define the `@cuda.jit` function at the top level, and keep its argument types the same.",
        "jax": "Apply `jax.jit` once, and keep shapes and static arguments the same. `jax.log_compiles()` shows which.",
    },
    AUTOTUNER: {
        "": "Turn the autotuner off, or pad the inputs to a few fixed shapes.",
        "torch": "`torch.backends.cudnn.benchmark = False` does the first.",
    },
    PTX: {
        "": "Install or build machine code for this GPU. Until then, keep `CUDA_CACHE_PATH` between runs, "
        "with a `CUDA_CACHE_MAXSIZE` that holds it all."
    },
    LOADER: {"": "Give the `DataLoader` more `num_workers`."},
    REDUCTION: {"": "Scan and reduce along the last, contiguous axis."},
    PYTHON_LOOP: {
        "": "Do the work in fewer, larger kernels, or replay the launches as a CUDA graph.",
        "pycuda": "Move the Python loop into the kernel's grid, or fuse the steps in one `ElementwiseKernel`.",
        "cupy": "Replace the Python loop by whole-array operations, or fuse them with `@cupy.fuse()`.",
        "torch": 'Replace the Python loop by whole-tensor operations, or use `torch.compile(mode="reduce-overhead")`.',
        "numba": "Move the Python loop into the kernel, with `cuda.grid` as its index.",
        "jax": "Put the whole loop under `jax.jit`, with `jax.vmap` or `jax.lax.scan`.",
    },
    LIBRARYS_LOOP: {
        "": "Each step is too small for a GPU. Run this part on the CPU, or give each step far more data.",
        "torch": "Call it on `x.cpu()`, or look for a routine that takes the whole batch at once.",
        "cupy": "Call NumPy's or SciPy's function on `x.get()`.",
        "jax": 'Put its inputs on `jax.devices("cpu")[0]`, batch it with `jax.vmap`, or give a scan `unroll=`.',
    },
    MANY_OPERATORS: {
        "": "Use a larger batch, or replay the launches as a CUDA graph.",
        "torch": 'Use `torch.compile(mode="reduce-overhead")`, and `fused=True` for an optimizer.',
    },
    OWN_KERNEL: {
        "": "Spread the work over many blocks of 128 to 256 threads, so that no thread runs a long loop.",
        "pycuda": "Launch with `block=(256, 1, 1), grid=((n + 255) // 256, 1)`.",
        "cupy": "Launch as `kernel(((n + 255) // 256,), (256,), args)`.",
        "numba": "Launch as `kernel[(n + 255) // 256, 256]`, with `cuda.grid(1)` as the index.",
    },
    LIBRARYS_KERNEL: {
        "": "The library chooses its grid from the shape, so give it more independent work, or batch such calls.",
        "jax": "Use `jax.lax.associative_scan` or `jax.vmap` in place of a sequential loop.",
    },
    FEW_BLOCKS: {"": "Launch more blocks, each with less work, until every multiprocessor has 1,000 threads or more."},
    SMALL_BLOCKS: {"": "Use blocks of 128 to 256 threads."},
    MUCH_SHARED: {"": "Give each block less shared memory, or more threads to share it."},
    MANY_REGISTERS: {
        "": "Keep fewer values in each thread, or start several of its loads before it uses the first. Capping its "
        "registers with `__launch_bounds__(threads, blocks)` helps only as long as none spills.",
        "numba": "`@cuda.jit(max_registers=...)` caps them.",
    },
    FLOAT32_INSIDE: {
        "": "One float64 operand makes a whole expression float64. In CUDA C++, write `0.5f` for `0.5`, call `expf` "
        "for `exp`, and declare variables `float`.",
        "numba": "In Numba, a Python float is float64: write `numpy.float32(0.5)`.",
    },
    OWN_ACCESS: {
        "": "Let neighbouring threads touch neighbouring addresses: make `threadIdx.x` the index of the last axis, and "
        "keep each field in an array of its own. Sort the indices of a gather or scatter. To transpose, pass tiles "
        "through shared memory.",
        "numba": "The first value of `cuda.grid` is the one that `threadIdx.x` moves.",
        "torch": "In Triton, let `tl.arange` run along the axis whose stride is 1.",
    },
    LIBRARYS_ACCESS: {
        "": "Give the operator dense arrays in the same order, work along the last axis, and sort indices.",
        "cupy": "`cupy.ascontiguousarray` makes a dense copy, to keep and reuse.",
        "torch": "`.contiguous()` makes a dense copy, to keep and reuse.",
    },
    GLOBAL_ATOMICS: {
        "": "Add up within each block first, in registers or shared memory, and make one atomic for each block and "
        "address."
    },
    SHARED_ATOMICS: {
        "": "Add up in each thread's registers, then across the warp with `__shfl_down_sync`, and let one thread make "
        "the atomic. Or give each warp its own copy."
    },
    LIBRARYS_ATOMICS: {
        "": "Many values go to few places, so use a reduction or a matrix product in place of a scatter.",
        "cupy": "In place of `cupy.add.at`, multiply by a one-hot matrix, or sort once and use `cupy.add.reduceat`.",
        "torch": "In place of `index_add` or `scatter_add`, multiply by `F.one_hot(index).T`, or sort once and use "
        "`torch.segment_reduce`.",
        "jax": "In place of `.at[].add` or `segment_sum`, multiply by `jax.nn.one_hot(index, n).T`.",
    },
    CHAINS: {
        "": "Do each chain in one kernel, which reads and writes the data once.",
        "pycuda": "`ElementwiseKernel` takes a whole formula.",
        "cupy": "Put it under `@cupy.fuse()`, or in one `ElementwiseKernel`.",
        "torch": "`torch.compile` does that. So do built-in operators such as `F.gelu` and `F.rms_norm`.",
        "jax": "Put all of it under one `jax.jit`.",
    },
    ATTENTION: {
        "": "Use a fused attention kernel, which never stores the scores.",
        "torch": 'Call `F.scaled_dot_product_attention`, or in transformers pass `attn_implementation="sdpa"`.',
        "jax": 'Call `jax.nn.dot_product_attention(..., implementation="cudnn")`.',
    },
    OPTIMIZER: {"": "Give the optimizer `fused=True`."},
    CHANNELS_LAST: {
        "": "Keep images and weights in NHWC, which the tensor cores take.",
        "torch": "Call `.to(memory_format=torch.channels_last)` on the model and its input, or `channels_last_3d`.",
    },
    STRIDED_COPY: {
        "": "Keep the data in the order in which it is used, or pass the view itself.",
        "torch": "`.contiguous()`, and `.reshape` after a `permute` or `transpose`, copy.",
    },
    STRIDED_UPLOAD: {
        "": "Keep the host's array dense and of the right type, or upload it as it is and rearrange it on the GPU."
    },
    CUDNN_CHOICE: {
        "": "Let cuDNN time its algorithms and take the fastest. With few channels, padding them to 8 can help too.",
        "torch": "Set `torch.backends.cudnn.benchmark = True`, and leave `deterministic` off.",
    },
    CUDNN_OFF: {"": "Turn cuDNN on.", "torch": "Check `torch.backends.cudnn.enabled` and `.is_available()`."},
    FUSED_BACKEND: {
        "": "Give it what a fused backend takes: 16-bit inputs of four dimensions, the last one dense, and `is_causal` "
        "in place of a mask. Under `sdpa_kernel(SDPBackend.FLASH_ATTENTION)`, PyTorch says what is in the way."
    },
    INDEXING: {
        "": "Use `index_select`, `gather` or `F.embedding` in place of `x[indices]`: their backward is parallel."
    },
    FILLING: {"": "Set `torch.utils.deterministic.fill_uninitialized_memory = False`."},
    FLOAT32: {
        "": "Use float32 in place of float64.",
        "pycuda": "Use `np.float32` arrays, `float` in the kernel, and constants such as `1.0f`.",
        "cupy": "Arrays default to float64: pass `dtype=cupy.float32`.",
        "torch": "`.float()` converts a tensor or a model.",
        "numba": "Use `np.float32` arrays and `numba.float32(...)` constants: a Python float is a float64.",
        "jax": "Leave `jax_enable_x64` off.",
    },
    SIXTEEN_BITS: {
        "": "Multiply matrices in float16, which this GPU's tensor cores take.",
        "cupy": "Convert them with `.astype(cupy.float16)`.",
        "torch": 'Run the model under `torch.autocast("cuda")`, and train with a `GradScaler`. From Ampere on, '
        "autocast to `torch.bfloat16` needs none.",
        "jax": "Convert them with `.astype(jax.numpy.float16)`.",
    },
    TF32: {
        "": "TF32 is slower than that, and needs no change of type.",
        "cupy": "`CUPY_TF32=1` turns it on.",
        "torch": '`torch.set_float32_matmul_precision("high")` turns it on.',
        "jax": '`jax.default_matmul_precision("tensorfloat32")` turns it on.',
    },
}

USE_THE_CPU = "Use the CPU version. It would still be the faster after every fix found here."
CAUSES = tuple(_FIXES)


def fix(cause: str, library: str, variants: Sequence[str] = ()) -> str:
    """`library` is a module's name, such as "torch". An unknown one gets the general advice alone."""
    advice = [_FIXES[cause], *(_VARIANTS[each] for each in variants)]
    return " ".join(each[key] for each in advice for key in dict.fromkeys(["", library]) if key in each)
