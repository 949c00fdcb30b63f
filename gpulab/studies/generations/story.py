"""The report that the study starts from: a GTX 1080 that trained AlexNet more slowly than a GTX 980 Ti."""

from gpulab.resources import data_path
from gpulab.results.compare.compare import compare
from gpulab.results.compare.comparison import Comparison


def reported() -> Comparison:
    table = data_path("maxwell_pascal.csv")
    return compare(table, value="images_per_s", factors=["gpu", "cuda", "cudnn"], higher_is_better=True)
