"""The table of driver functions, against cuda.h."""

import ctypes
import re
import subprocess
from pathlib import Path

import gpulab
from gpulab.cuda import prototypes
from gpulab.cuda.prototypes import CU, PROTOTYPES

PRELUDE = """
#define __CUDA_API_VERSION_INTERNAL  // Declares every version of each function, under its own symbol.
#include <cuda.h>
#include <cstddef>
#include <tuple>
#include <type_traits>
template <typename... T> std::tuple<T...> parameters(CUresult (*)(T...));
#define ALL(f) decltype(parameters(f))
#define NTH(f, n) std::tuple_element_t<n, ALL(f)>
"""


def claims():
    for symbol, kinds in PROTOTYPES.items():
        yield f"std::tuple_size_v<ALL({symbol})> == {len(kinds)}"
        for position, kind in enumerate(kinds):
            yield f"sizeof(NTH({symbol}, {position})) == {ctypes.sizeof(kind)}"
            if issubclass(kind, ctypes._Pointer):
                yield f"sizeof(*std::declval<NTH({symbol}, {position})>()) == {ctypes.sizeof(kind._type_)}"
    yield from (f"CU_{name} == {value}" for name, value in CU.items())
    for layout in (prototypes.CUlaunchAttribute, prototypes.CUlaunchConfig, prototypes.CUmemPoolProps):
        yield f"sizeof({layout.__name__}) == {ctypes.sizeof(layout)}"
        for field, _ in layout._fields_:
            yield f"offsetof({layout.__name__}, {field}) == {getattr(layout, field).offset}"


def test_the_table_matches_the_header(nvcc, tmp_path):
    source = tmp_path / "claims.cpp"
    source.write_text(PRELUDE + "".join(f"static_assert({claim});\n" for claim in claims()))
    result = subprocess.run([nvcc, "-std=c++17", "-c", source, "-o", tmp_path / "o"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_table_holds_all_that_the_package_names_and_no_more():
    files = [path for path in Path(gpulab.__file__).parent.rglob("*.py") if path.name != "prototypes.py"]
    source = "".join(path.read_text() for path in files)
    named = set(re.findall(r'(?:"|library\.)(cu[A-Z][a-z]\w+)["(]', source))
    assert named == {symbol.removesuffix("_v2") for symbol in PROTOTYPES}
    constants = re.findall(r'CU\["(\w+)"\]', source)
    constants += [f"DEVICE_ATTRIBUTE_{name}" for name in re.findall(r'attribute\([\w.]+, "(\w+)"\)', source)]
    assert set(constants) <= set(CU)
