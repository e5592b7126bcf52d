"""The controls of generation, against what Transformers gave for the same seeded logits.

The data has the probabilities after its logits processors, and the results of its beam search over TABLE.
Transformers has no presence or frequency penalty, so those are worked out from their definition.
"""

import functools
import json
from pathlib import Path

import decoders
import numpy as np
import pytest
from onnx_files import load

import armnn_py as ann
from armnn_py.generation.sampling import Controls, Sampler

RECORDED = json.loads((Path(__file__).parents[1] / "data" / "transformers_controls.json").read_text())
LOGITS, TOKENS = np.random.default_rng(0).standard_normal(12, np.float32) * 2, [3, 7, 7, 1, 10, 7, 4]
TABLE = np.random.default_rng(1).standard_normal((80, 80, 80), np.float32) * 2  # by the last two tokens
TABLE[..., [5, 6]] += 2.5


@functools.cache
def model():
    return load(decoders.genai(decoders.Sizes(layers=1)))


@pytest.mark.parametrize(
    ("given", "expected"), RECORDED["controls"], ids=lambda x: "-".join(x) if type(x) is dict else ""
)
def test_probabilities_are_transformers(given, expected):
    bias = {int(token): x for token, x in given.get("logit_bias", {}).items()}
    controls, shares = Controls(**{"temperature": 1} | given | {"logit_bias": bias}), np.zeros(12)
    tokens, weights = controls.candidates(controls.adjusted(LOGITS, TOKENS, len(TOKENS)))
    shares[tokens] = weights / weights.sum()
    np.testing.assert_allclose(shares, expected, atol=1e-6)


def test_presence_and_frequency_count_the_reply_alone():
    expected = LOGITS.copy()
    expected[[7, 1, 10, 4]] -= [0.5 + 2 * 0.25, 0.75, 0.75, 0.75]
    adjusted = Controls(presence_penalty=0.5, frequency_penalty=0.25).adjusted(LOGITS, TOKENS, 2)
    np.testing.assert_allclose(adjusted, expected, atol=1e-6)


def test_log_probabilities_are_transformers():
    token, expected = Sampler(Controls(logprobs=2, logit_bias={3: 99}))(LOGITS), RECORDED["logprobs"]
    assert token == 3 and token.logprob == pytest.approx(expected[3], abs=1e-5)
    assert list(token.top) == [9, 0] and token.top == pytest.approx(
        {9: expected[9], 0: expected[0]}, abs=1e-5
    )


@pytest.mark.parametrize(("options", "texts", "scores"), RECORDED["beams"], ids=range(len(RECORDED["beams"])))
def test_beams_are_transformers(options, texts, scores):
    def from_the_table(tokens, _):
        return TABLE[tokens[-2:]] - np.logaddexp.reduce(TABLE[tokens[-2:]])

    beams = ann.Generator(model()).beam_search([3, 14, 15], 9, logits_hook=from_the_table, **options)
    assert [beam.tokens for beam in beams] == texts
    assert [beam.score for beam in beams] == pytest.approx(scores, abs=1e-4)


def test_a_hook_may_change_the_logits_in_place():
    def counting(tokens, logits):
        logits[np.arange(80) != tokens[-1] + 1] = -np.inf

    assert ann.generate_batch(model(), [[3], [9, 20]], 3, logits_hook=counting) == [[4, 5, 6], [21, 22, 23]]
    with pytest.raises(ann.InvalidArgumentError, match="after the controls, the highest logit is -inf"):
        list(ann.Generator(model()).generate([79], 1, logits_hook=counting))


@pytest.mark.parametrize(
    "wrong",
    [
        {"logit_bias": {80: 1}}, {"logit_bias": {-1: 1}}, {"logit_bias": {1: np.nan}}, {"logit_bias": [1]},
        {"repetition_penalty": 0}, {"presence_penalty": None}, {"frequency_penalty": np.inf}, {"min_p": 2},
        {"logits_hook": 1}, {"logprobs": -1}, {"typical_p": 0.5},
    ],
    ids=str,
)  # fmt: skip
def test_a_wrong_control_is_named(wrong):
    generator = ann.Generator(model())
    for call in (generator.generate, generator.beam_search):
        with pytest.raises(ann.InvalidArgumentError, match=next(iter(wrong))):
            call([1], 1, **wrong)
    assert generator.length == 0
