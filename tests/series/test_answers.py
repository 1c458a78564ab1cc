"""The lengths, the verdict and the advice, on series whose truth is known."""

import numpy as np
import pytest

import iclab
from iclab import InputError, diagnose
from series.samples import agrees, ar1, ar1_k2, lengths, warned

LENGTH, DIM, NOISE, COEFFICIENT = 32, 4, 0.01, 0.7


@pytest.fixture(scope="module")
def gaussian():
    """Independent records, each measured for a predictor too."""
    return [
        diagnose(
            ar1(6000, DIM, COEFFICIENT, seed),
            context_length=LENGTH,
            predictor="bayes-ridge",
            seed=seed,
        )
        for seed in range(10)
    ]


def test_law_is_right_on_ar1(gaussian):
    truth = LENGTH * (1 + NOISE) / (ar1_k2(COEFFICIENT, LENGTH) + NOISE)
    assert agrees([result.law_length for result in gaussian], truth)


def test_law_and_one_step_agree_on_ar1(gaussian):
    assert agrees(
        [result.one_step_length - result.law_length for result in gaussian], 0
    )
    for result in gaussian:
        assert result.verdict.startswith("The law holds for this series")
        assert result.warnings == ()


def test_moments_of_the_next_row_on_ar1(gaussian):
    lags = np.arange(LENGTH)
    k, matrix = COEFFICIENT ** (lags + 1), COEFFICIENT ** abs(lags[:, None] - lags)
    assert agrees([result.k0 for result in gaussian], k @ k)
    assert agrees([result.k1 for result in gaussian], k @ matrix @ k)


def test_one_step_errors_are_those_of_gaussian_tokens(gaussian):
    for key, k2 in (("far", ar1_k2(COEFFICIENT, LENGTH)), ("random", 1)):
        variance = (k2 * (DIM + 1) + DIM * NOISE) / LENGTH
        errors = [result.errors["one_step"][key] for result in gaussian]
        assert agrees(errors, NOISE + variance / (1 + variance))


def test_strides_thin_the_correlation(gaussian):
    truth = LENGTH * (1 + NOISE) / (ar1_k2(COEFFICIENT**2, LENGTH) + NOISE)
    for key in ("law_length", "one_step_length"):
        assert agrees([result.strides[1][key] for result in gaussian], truth)


def test_ridge_as_a_predictor_has_the_length_of_ridge(gaussian):
    assert agrees(
        [result.predictor_length - result.ridge_length for result in gaussian], 0
    )
    assert not agrees(
        [result.predictor_length - result.law_length for result in gaussian], 0
    )
    for key in ("far", "next", "random"):
        assert agrees(
            [
                each.errors["predictor"][key] - each.errors["ridge"][key]
                for each in gaussian
            ],
            0,
        )


def nearest(x, y, x_query):
    distances = np.square(x - x_query[:, None]).sum(axis=2)
    return y[np.arange(len(y)), distances.argmin(axis=1)]


def test_function_gains_nothing_from_copies_of_a_row():
    """Each row comes four times, so a window of 32 holds 8 or 9 different rows."""
    records = [np.repeat(ar1(500, 2, 0, seed), 4, axis=0) for seed in range(6)]
    found = [
        diagnose(each, context_length=32, predictor=nearest, seed=seed)
        for seed, each in enumerate(records)
    ]
    assert agrees([result.predictor_length for result in found], 8.75)


def test_a_rough_length_is_measured_again_on_more_tasks():
    """The wobble adds the same to every error, so the length stays near 8.75."""

    def wobbly(x, y, x_query):
        return nearest(x, y, x_query) + 1.7 * np.sin(1e3 * x_query[:, 0])

    values = np.repeat(ar1(500, 2, 0), 4, axis=0)
    result = diagnose(values, context_length=32, predictor=wobbly)
    assert not warned(result, "length is rough")
    assert 8.75 / 1.5 < result.predictor_length < 8.75 * 1.5


def test_the_kernel_of_a_short_periodic_record_has_its_k2():
    """So few rows blur a wave's spectrum, and the kernel must sharpen it again."""
    result = diagnose(np.sin(0.7 * np.arange(64))[:, None], context_length=32)
    lags = np.abs(np.arange(32)[:, None] - np.arange(32))
    matrix = result.kernel.evaluate(np.arange(32))[lags]
    assert np.sum(matrix**2) / 32 == pytest.approx(result.k2, rel=0.02)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-9
    assert not warned(result, "nearest valid kernel")


def test_regressor_with_fit_and_predict():
    class LeastSquares:
        def fit(self, x, y):
            self.weights = np.linalg.lstsq(x, y)[0]

        def predict(self, x):
            return x @ self.weights

    values = ar1(400, 2, 0.5)
    own, named = (
        diagnose(values, context_length=12, predictor=p)
        for p in (LeastSquares(), "least-squares")
    )
    assert own.predictor_length == pytest.approx(named.predictor_length, rel=1e-4)


def test_predictor_that_ignores_the_context_has_no_length():
    result = diagnose(
        ar1(400, 2, 0.5), context_length=16, predictor=iclab.baselines.Zero()
    )
    assert result.predictor_length is None
    assert warned(result, "no equivalent length")


def test_what_is_no_predictor_is_refused():
    with pytest.raises(InputError, match="cannot score"):
        diagnose(ar1(400, 2, 0.5), context_length=16, predictor=3)


def test_seed_moves_only_the_sampled_figures():
    first, again, other = (
        diagnose(ar1(400, 2, 0.8), context_length=32, seed=seed) for seed in (0, 0, 1)
    )
    assert first.to_dict() == again.to_dict()
    assert lengths(first)[:2] == lengths(other)[:2]
    assert first.ridge_length != other.ridge_length


def test_volatility_clustering_breaks_the_law():
    result = diagnose(
        ar1(8000, 4, 0) * np.exp(0.6 * ar1(8000, 1, 0.99, seed=1)), context_length=64
    )
    assert "does not hold" in result.verdict
    assert "volatility clustering" in result.verdict
    assert warned(result, "differ over twofold")


def test_columns_with_different_kernels_are_named_as_the_cause():
    result = diagnose(ar1(8000, 2, np.array([0.9, -0.9])), context_length=64)
    assert "do not share one kernel" in result.verdict


def test_periodic_signal():
    result = diagnose(np.sin(np.arange(1000) * 2 * np.pi / 8), context_length=32)
    assert result.one_step_length == 32
    assert "periodic" in result.verdict
    assert warned(result, "is shown as 32")


def test_wide_and_short_record_gets_no_firm_verdict():
    result = diagnose(ar1(200, 40, 0.9), context_length=16)
    assert "short" in result.verdict
    assert warned(result, "under 30")


def test_recommended_stride_avoids_the_season():
    phases = 2 * np.pi * np.arange(4000)[:, None] / 12 + [0, 1.5]
    result = diagnose(ar1(4000, 2, 0.9) + 1.5 * np.sin(phases), context_length=64)
    seasonal = [row["stride"] for row in result.strides if row["meets_season"]]
    assert {12, 24} <= set(seasonal)
    assert result.recommended_stride not in (1, *seasonal)
    assert warned(result, "season", "12")
    assert "a season of steady amplitude" in result.verdict


def test_white_noise_needs_no_spacing():
    assert diagnose(ar1(3000, 4, 0), context_length=64).recommended_stride == 1


def test_faulty_stretch_is_located():
    values = ar1(6000, 3, 0.5)
    values[4000:4040] = 8
    result = diagnose(values, context_length=64)
    [warning] = [
        each for each in result.warnings if each.startswith("1% of the windows")
    ]
    first, last = map(int, warning.split("rows ")[1].split(":")[0].split("-"))
    assert 4000 - 64 < first <= 4000 < 4039 <= last < 4040 + 64
    assert warned(result, "two halves", "row 3000")
    assert result.one_step_interval[0] >= 1


def test_spikes_are_named():
    values = ar1(3000, 3, 0.9)
    values[[500, 2100], [0, 1]] = 300
    result = diagnose(values, context_length=64)
    assert warned(result, "spikes on rows 500, 2100")
    assert "tails are heavy" in result.verdict


@pytest.mark.parametrize(
    ("rows", "dim", "length", "noise_var"),
    [(20, 1, 13, 0.01), (100, 2, 2, 0), (90, 30, 8, 0)],
)
def test_smallest_settings_give_lengths_within_the_window(rows, dim, length, noise_var):
    result = diagnose(ar1(rows, dim, 0.5), context_length=length, noise_var=noise_var)
    assert all(0 < each <= length for each in lengths(result))
    assert (
        result.one_step_interval[0]
        <= result.one_step_length
        <= result.one_step_interval[1]
    )
