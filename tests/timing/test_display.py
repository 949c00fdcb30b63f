import pytest

import gpulab
from gpulab.timing.race_result import Race
from gpulab.timing.timing import Samples, Timing
from gpulab.timing.units import format_rate, format_ratio, format_seconds

MARKUP = "<img src=x>"


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 s"), (1.5e-9, "1.50 ns"), (999.7e-6, "1.00 ms"), (0.1, "100 ms"), (0.01234, "12.3 ms"), (4321, "4,320 s")],
)
def test_times_have_three_digits_and_a_unit(seconds, text):
    assert format_seconds(seconds) == text


def test_rates_and_ratios():
    assert format_rate(3.16e12, "B") == "3.16 TB/s"
    assert [format_ratio(each) for each in (1.004, 2, 1234.5)] == ["1.004x", "2.00x", "1,234x"]


def test_names_stay_text_in_every_result(clock):
    contenders = {MARKUP: clock.work(1), "b": clock.work(2)}
    with gpulab.phases(device="cpu") as split, split.phase(MARKUP):
        clock.spend(1)
    results = [
        gpulab.measure(clock.work(1), device="cpu", workload={"n": MARKUP}),
        gpulab.race(contenders, device="cpu"),
        gpulab.sweep(lambda size: contenders, [1], device="cpu"),
        split,
    ]
    for result in results:
        assert MARKUP in repr(result)
        assert "&lt;img src=x&gt;" in result._repr_html_() and "<img" not in result._repr_html_()


def test_a_gpu_timing_shows_both_clocks():
    timing = Timing(
        contender="k", samples=Samples((2e-3,), (1e-3,) * 12), by="gpu", device="cuda:0", clocks={"sm_mhz": 1980}
    )
    assert str(timing).splitlines() == [
        "k takes 1.00 ms on cuda:0 (GPU time, warm cache)",
        "  wall       2.00 ms (one sample)",
        "  GPU        1.00 ms (99% interval 1.00 ms to 1.00 ms, 12 samples)",
        "  GPU clock  1980 MHz",
    ]


def test_a_race_of_one_round_claims_nothing():
    race = Race({name: Timing(contender=name, samples=Samples((time,))) for name, time in (("a", 1.0), ("b", 9.0))})
    assert str(race).startswith("Too close to call: a is 9.00x as fast as b (one round).")
