"""Tests that the random noise of the seeded-sampling patch is statistically sound.

Every input is fixed, so each run gives the same result.
"""

import runpy
from types import SimpleNamespace

import pytest
import torch
from fix_trees import PACK
from fixkit.requests import Draw
from selftest.operations import Operations

noise = SimpleNamespace(**runpy.run_path(str(PACK / "seeded-sampling" / "noise.py")))
GEMMA = 262_144
# About fifty comparisons are made, so true randomness would fail one of them once in two hundred times.
SIGNIFICANCE = 1e-4


def seeds(pairs):
    """One row for each pair of a seed and the index of an output token."""
    draws = [
        Draw(row, SimpleNamespace(sampling_params=SimpleNamespace(seed=seed)), index)
        for row, (seed, index) in enumerate(pairs)
    ]
    return noise.seeds_of(draws, len(draws), torch.device("cpu"))


def uniforms(pairs):
    """The rows' noise, put through the exponential distribution function."""
    return -torch.expm1(-noise.exponential_noise(seeds(pairs).keys, GEMMA).double())


def assert_fits(cells, shares):
    """Pearson's test of how often each cell occurs. It is two-sided, because counts can also be too even."""
    expected = shares.double() * cells.numel()
    assert expected.min() >= 5
    statistic = ((cells.flatten().bincount(minlength=len(shares)) - expected) ** 2 / expected).sum()
    chance = torch.special.gammaincc(torch.tensor((len(shares) - 1) / 2).double(), statistic / 2)
    assert SIGNIFICANCE / 2 < chance < 1 - SIGNIFICANCE / 2


def assert_independent(first, second):
    assert_fits((first * 32).long() * 32 + (second * 32).long(), torch.full((1024,), 1 / 1024))


@pytest.fixture(scope="module")
def rows():
    return uniforms((seed, 0) for seed in range(16))


def test_the_noise_is_exponential_down_to_the_small_values_on_which_rare_tokens_win(rows):
    assert_fits((rows * 1000).long(), torch.full((1000,), 1 / 1000))
    edges = torch.tensor([0, *(2.0**-power for power in range(19, -1, -1))]).double()
    assert_fits(torch.bucketize(rows, edges[1:]), edges.diff())


@pytest.mark.parametrize(
    "pair",
    [
        [(0, 0), (1, 0)],
        [(7, 0), (7, 1)],
        [(1, 2), (2, 1)],
        [(1, 11), (11, 1)],
        [(5, 0), (5 + 2**32, 0)],
        [(5, 0), (-5, 0)],
        [(2**63 - 1, 0), (-(2**63), 0)],
        [(5, 0), (5, 2**16)],
    ],
    ids=str,
)
def test_seeds_and_steps_are_independent(pair):
    assert_independent(*uniforms(pair))


@pytest.mark.parametrize("bit", range(18))
def test_tokens_whose_ids_differ_in_one_bit_are_independent(rows, bit):
    pairs = rows.view(len(rows), -1, 2, 2**bit)
    assert_independent(pairs[:, :, 0], pairs[:, :, 1])
    # A request lives with the keys of one row, whose weakness the other rows might hide.
    assert_independent(pairs[0, :, 0], pairs[0, :, 1])


@pytest.mark.parametrize("pairs", [lambda n: (n, 0), lambda n: (7, n)], ids=["across-seeds", "across-steps"])
def test_tokens_are_drawn_as_often_as_the_model_says(pairs):
    shares = 1 / torch.arange(1.0, 65).double() ** 1.5
    shares /= shares.sum()
    assert_fits(seeds(map(pairs, range(40_000))).sample(shares.float()[None]), shares)


def test_a_long_tail_of_rare_tokens_gets_its_share_at_gemmas_vocabulary():
    likely = torch.tensor([0, 1, 65_536, GEMMA - 1])
    probs = torch.full((GEMMA,), 0.5 / (GEMMA - 4)).index_fill(0, likely, 0.125)
    cells = (4 + torch.arange(GEMMA) * 8 // GEMMA).index_copy(0, likely, torch.arange(4))
    drawn = torch.cat([seeds([(3, index)]).sample(probs[None]) for index in range(200)])
    assert_fits(cells[drawn], torch.zeros(12).double().index_add(0, cells, probs.double()))


def test_the_extreme_bits_give_positive_finite_noise_even_with_a_careless_logarithm(monkeypatch):
    monkeypatch.setattr(torch, "log1p", lambda value: torch.log(1 + value))
    extremes = torch.tensor([0, 2**16 - 1], dtype=torch.int32)
    smallest, largest = noise.exponential_of(extremes, extremes).tolist()
    assert smallest == 2.0**-33
    assert 16 < largest < 17


def test_the_hash_needs_no_int64_and_never_overflows_int32():
    keys = seeds([(1, 0), (2, 0)]).keys
    with Operations() as operations:
        narrow = noise.exponential_noise(keys, GEMMA)
    assert "int64" not in str(operations.graph())
    assert torch.equal(narrow, noise.exponential_noise(keys.long(), GEMMA))
