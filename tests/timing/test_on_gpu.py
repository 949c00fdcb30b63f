"""The wall clock and the events against a kernel of known length."""

import time

import numpy as np
import pytest

import gpulab
from gpulab.cuda import arrays, context, driver, nvml
from gpulab.cuda.graphs import Graph
from gpulab.cuda.memory import Buffer
from gpulab.cuda.streams import DEFAULT, default_stream, new_stream
from gpulab.errors import InputError
from gpulab.timing import events
from gpulab.timing.ceilings.gpu import Reader
from tests.spin import GpuSpin, busy_neighbour

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

MS = 1e-3


def spin(seconds):
    return GpuSpin(seconds).launch


def measure(fn, **options):
    return gpulab.measure(fn, by="gpu", method="events", budget=0.08, **options)


def test_both_clocks_wait_for_the_kernel():
    timing = measure(spin(MS))
    assert timing.gpu == pytest.approx(MS, rel=0.02), timing
    assert timing.wall > 0.99 * MS
    assert (timing.method, timing.device, timing.notes[0]) == ("events", "cuda:0", events.QUEUED)


def test_host_time_before_the_launch_is_left_out():
    launch = spin(0.1 * MS)
    timing = measure(lambda: (time.sleep(MS), launch()))
    assert timing.gpu == pytest.approx(0.1 * MS, rel=0.15), timing
    assert timing.wall > MS


def test_a_call_that_synchronizes_does_not_deadlock():
    launch = spin(MS)
    timing = measure(lambda: (launch(), context.synchronize(), launch()))
    assert timing.gpu == pytest.approx(2 * MS, rel=0.1), timing
    assert timing.notes[0] == events.HOST_PACED


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("also_default", [False, True])
@pytest.mark.usefixtures("each_driver")
def test_work_on_a_non_blocking_stream_is_counted(waits, also_default):
    stream, long, short = new_stream(), spin(MS), spin(0.005 * MS)

    def work():
        if also_default:
            short(DEFAULT)
        long(stream)
        if waits:
            stream.synchronize()

    timing = measure(work)
    assert timing.gpu == pytest.approx(MS, rel=0.15), timing
    assert timing.notes[0] != events.QUEUED


@pytest.mark.parametrize("count", [1, 130])
def test_a_short_tail_is_counted_among_many_streams(count):
    streams, long, short = [new_stream() for _ in range(count)], spin(0.025 * MS), spin(0.005 * MS)
    for stream in streams:
        short(stream)
    alone, aside = measure(short), measure(lambda: (short(DEFAULT), long(streams[0])))
    assert alone.notes[0] == events.QUEUED and alone.gpu < 0.01 * MS, alone
    assert 0.023 * MS < np.quantile(aside.samples.gpu, 0.1) <= aside.gpu < 0.035 * MS, aside


@pytest.mark.usefixtures("each_driver")
def test_a_busy_neighbour_hides_no_work_of_a_non_blocking_stream():
    stream, long, short = new_stream(), spin(MS), spin(0.005 * MS)
    with busy_neighbour():
        alone, beside = measure(lambda: long(stream)), measure(lambda: (short(DEFAULT), long(stream)))
        waited = measure(lambda: (short(DEFAULT), long(stream), stream.synchronize()))
    assert min(alone.gpu, beside.gpu, waited.gpu) > 0.95 * MS, (alone, beside, waited)


@pytest.mark.usefixtures("each_driver")
def test_a_copy_on_a_non_blocking_stream_does_not_pass_under_the_hold_or_a_neighbour():
    stream, short = new_stream(), spin(0.005 * MS)
    host, device = Buffer(2**24, pinned=True), Buffer(2**24)

    def copy(handle):
        driver.call("cuMemcpyHtoDAsync", device.pointer, host.pointer, host.nbytes, handle)

    expected = measure(lambda: copy(0)).gpu

    def aside(waits):
        return measure(lambda: (short(DEFAULT), copy(stream.handle), waits and stream.synchronize())).gpu

    assert [aside(False), aside(True)] == pytest.approx([expected] * 2, rel=0.25)
    with busy_neighbour():
        assert min(aside(False), aside(True)) > 0.75 * expected


@pytest.mark.usefixtures("each_driver")
def test_a_graph_is_held():
    launch = spin(0.01 * MS)
    timing = gpulab.race({"a": lambda: launch(default_stream())}, graph=True, cache="cold", budget=0.05).timings["a"]
    assert events.QUEUED in timing.notes and timing.gpu < 0.018 * MS, timing


def test_a_call_without_gpu_work_says_so():
    assert measure(lambda: time.sleep(0.2 * MS)).notes[0] == events.UNSEEN


def test_graphs_three_percent_apart_are_told_apart():
    def graph(launch):
        return Graph(lambda stream: [launch(stream) for _ in range(4)])

    slow, fast = spin(0.2575 * MS), spin(0.25 * MS)  # They own the memory that the graphs write.
    graphs = {"slow": graph(slow).launch, "fast": graph(fast).launch}
    result = gpulab.race(graphs, by="gpu", method="events", calls=4)
    assert result.winner == "fast", result
    assert result.speedup("fast", "slow") == pytest.approx(1.03, abs=0.01), result
    assert result.timings["fast"].gpu == pytest.approx(0.25 * MS, rel=0.03), result


def test_a_kernel_rarely_beats_itself():
    launch = spin(0.1 * MS)
    races = [gpulab.race({"a": launch, "b": launch}, by="gpu", method="events", budget=0.02) for _ in range(40)]
    assert sum(race.winner is not None for race in races) <= 4


def test_device_arrays_are_compared():
    host = np.random.default_rng(0).random((30, 20), np.float32)
    right, wrong = arrays.to_device(host.T), arrays.to_device(host.T + 1)
    gpulab.race({"host": lambda: host.T, "device": lambda: right}, budget=0.01)
    with pytest.raises(InputError, match="600 of 600"):
        gpulab.race({"right": lambda: right, "wrong": lambda: wrong})


def test_a_cold_cache_slows_a_read_that_fits_in_it(gpu):
    reader = Reader(gpu.l2_bytes // 4)
    warm, cold = measure(reader), measure(reader, cache="cold")
    assert cold.gpu > 1.05 * warm.gpu, (warm, cold)


def test_a_kernel_is_booked_to_the_phase_that_launched_it():
    launch = spin(20 * MS)
    with gpulab.phases() as split, split.phase("kernel"):
        launch()
    assert split.seconds["kernel"] > 19 * MS


def test_nvml_knows_this_gpu(gpu):
    clocks = measure(spin(MS)).clocks
    assert 100 < clocks["sm_mhz"] <= clocks["max_sm_mhz"]
    assert nvml.memory_used(gpu) > 0 and nvml.driver_version()[0].isdigit()
