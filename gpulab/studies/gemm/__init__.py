"""The GEMM study: `gpulab.matmul` against cuBLAS on DeepBench's shapes. notebooks/gemm.ipynb imports `Study`."""

from gpulab.studies.gemm.study import Study

__all__ = ["Study"]
