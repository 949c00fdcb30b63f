"""A kernel's hardware counters, as plain data, and the metrics that make them up."""

from dataclasses import dataclass

from gpulab.trace.kernels import Key

CYCLES, BLOCKS, DRAM = "sm__cycles_active.max", "sm__ctas_launched.sum", "dram__bytes.sum"
INSTRUCTIONS, THREAD_INSTRUCTIONS = "smsp__inst_executed.sum", "smsp__thread_inst_executed_pred_on.sum"
FLOAT32, FLOAT64 = (f"smsp__thread_inst_executed_pipe_{pipe}_pred_on.sum" for pipe in ("fma", "fp64"))
"""Threads' instructions in those units. The first also multiplies integers, as index arithmetic does."""
SECTORS, REQUESTS = (
    {way: f"l1tex__t_{what}_pipe_lsu_mem_global_op_{op}.sum" for way, op in (("load", "ld"), ("store", "st"))}
    for what in ("sectors", "requests")
)
LOCAL = tuple(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{op}.sum" for op in ("ld", "st"))
SHARED, SHARED_ATOMIC = (f"l1tex__data_pipe_lsu_wavefronts_mem_shared{op}.sum" for op in ("", "_op_atom"))
CONFLICTS = tuple(f"l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{op}.sum" for op in ("ld", "st"))
SHARED_ATOMICS, SHARED_SWAPS = (f"smsp__inst_executed_op_shared_atom{kind}.sum" for kind in ("", "_dot_cas"))
ATOMICS = {
    rollup: tuple(f"lts__t_sectors_op_{op}.{rollup}" for op in ("red", "atom")) for rollup in ("max", "avg", "sum")
}
# Chips differ in which of these they have.
HOST = tuple(f"{cache}__t_sectors_srcunit_tex_aperture_sysmem.sum" for cache in ("lts", "syslts"))
TENSOR = tuple(
    f"sm__ops_path_tensor_src_{types}.sum"
    for types in ("fp16", "fp16_dst_fp32", "bf16_dst_fp32", "tf32_dst_fp32", "fp16_bf16_tf32_dst_fp32")
)
L2_SECTORS, SPECIAL = "lts__t_sectors.avg", "sm__inst_executed_pipe_xu.sum"
WARPS = "sm__warps_active.avg"
"""On one SM, added up over its cycles."""

UNITS = {
    "L1": ("l1tex__data_pipe_lsu_wavefronts",),
    "L2": (
        "l1tex__m_l1tex2xbar_req_cycles_active",
        "l1tex__m_xbar2l1tex_read_sectors",
        "lts__t_sectors",
        "lts__t_tag_requests",
    ),
    "issue": ("smsp__inst_executed",),
    "integer": ("sm__inst_executed_pipe_alu",),
    "special": ("sm__inst_executed_pipe_xu",),
    "float32": ("sm__pipe_fma_cycles_active",),
    "float64": ("sm__pipe_fp64_cycles_active",),
    "tensor": ("sm__pipe_tensor_cycles_active",),
}
"""Each unit is as busy as the busiest of its counters."""

METRICS = (
    *(CYCLES, BLOCKS, DRAM, INSTRUCTIONS, THREAD_INSTRUCTIONS, FLOAT32, FLOAT64, SPECIAL, WARPS, *HOST, *TENSOR),
    *(*SECTORS.values(), *REQUESTS.values(), *LOCAL),
    *(SHARED, SHARED_ATOMIC, *CONFLICTS, SHARED_ATOMICS, SHARED_SWAPS),
    *(name for names in ATOMICS.values() for name in names),
    *(f"{name}.avg{peak}" for names in UNITS.values() for name in names for peak in ("", ".peak_sustained")),
)
"""All are counts, so the idle time at a range's edges changes none."""

USED = {
    "load": tuple(f"sm__sass_data_bytes_mem_global_op_{op}.sum" for op in ("ld", "ldgsts")),
    "store": ("sm__sass_data_bytes_mem_global_op_st.sum",),
}
"""The bytes that threads asked for. CUPTI counts them in a patched copy of the kernel, which is far slower."""

OPERATIONS = {
    f"smsp__sass_thread_inst_executed_op_{width}{op}_pred_on.sum": weight
    for width in "fd"
    for op, weight in (("add", 1), ("mul", 1), ("fma", 2))
}
"""The operations in each float32 and float64 instruction. These too are counted in a patched copy."""


@dataclass(frozen=True)
class Counted:
    """One launch."""

    name: str
    blocks: int
    threads: int
    seconds: float
    """From the trace, where no counter slowed it."""
    memory_peak: float
    """Bytes per second, from the memory's clock and width."""
    values: dict[str, float]

    @property
    def key(self) -> Key:
        return self.name, self.blocks, self.threads

    def total(self, *metrics: str) -> float:
        """One that the chip lacks counts as 0."""
        return sum(self.values.get(name, 0.0) for name in metrics)

    @property
    def is_plausible(self) -> bool:
        """Whether the counts are of the traced work: its blocks, and its time at a clock that a GPU can have."""
        return self.total(BLOCKS) >= 0.9 * self.blocks and 1e8 < self.total(CYCLES) / self.seconds < 5e9
