"""Every architecture and layout against transformers."""

import dataclasses
import functools
import json

import checkpoints
import numpy as np
import oracle
import pytest
import torch
from command import logits, refusal
from transformers import AutoConfig

# Far past the sliding window, and far enough for a wrong RoPE frequency to show.
TOKENS = np.random.default_rng(0).integers(0, checkpoints.VOCABULARY, 2200).tolist()
PREFILL = 2100
SHORT, SHORT_PREFILL = TOKENS[:300], 260
REFERENCE = ("--device", "reference")
TOLERANCE = 0.01
every_model = pytest.mark.parametrize("name", checkpoints.CONFIGS)


@dataclasses.dataclass
class Case:
    model: checkpoints.Model
    folder: object
    expected: np.ndarray
    expected_short: np.ndarray


@pytest.fixture(scope="module")
def case_of(tmp_path_factory):
    @functools.cache
    def make(name):
        model = checkpoints.random_model(name)
        folder = checkpoints.write_folder(tmp_path_factory.mktemp(name) / "model", model, shards=3)
        rows = oracle.logits(oracle.load(folder), TOKENS, 1)
        assert 2.5 < rows.std() < 3.5
        return Case(model, folder, rows[PREFILL - 1 :], rows[SHORT_PREFILL - 1 : len(SHORT)])

    return make


def largest_difference(actual, expected):
    assert actual.shape == expected.shape
    assert actual.dtype == np.float32
    return np.abs(actual - expected).max()


def assert_meets_fidelity_bar(name, actual, expected):
    bar = 0.001 if name == "gpt-oss" else 0.002
    median, ninetieth = np.percentile(oracle.divergence(expected, actual), [50, 90])
    print(f"{name}: median KL {median:.5f}, 90th percentile {ninetieth:.5f}")
    assert median <= bar
    assert ninetieth <= 3 * bar


@pytest.mark.heavy
@every_model
def test_reference_matches_transformers(case_of, name):
    case = case_of(name)
    difference = largest_difference(logits(case.folder, TOKENS, PREFILL, *REFERENCE), case.expected)
    print(f"{name}: largest difference {difference:.5f}")
    assert difference < TOLERANCE


@pytest.mark.heavy
@every_model
def test_cpu_meets_the_fidelity_bar_from_both_layouts(case_of, name, tmp_path):
    case = case_of(name)
    for path in (case.folder, checkpoints.write_gguf(tmp_path / "model.gguf", case.model)):
        assert_meets_fidelity_bar(name, logits(path, TOKENS, PREFILL), case.expected)


@pytest.mark.parametrize("name", ["gpt-oss", "seed-oss"])
@pytest.mark.parametrize("kernels", ["portable", "avx2", "avx-vnni", "neon"])
def test_the_other_kernels_meet_the_fidelity_bar(case_of, name, kernels):
    case = case_of(name)
    if kernels not in refusal("run", case.folder, "Hi", "--raw", env={"TETRAD_ISA": "none"}):
        pytest.skip(f"this processor cannot run the {kernels} kernels")
    actual = logits(case.folder, SHORT, SHORT_PREFILL, env={"TETRAD_ISA": kernels})
    assert_meets_fidelity_bar(name, actual, case.expected_short)


@pytest.mark.parametrize(
    ("name", "matrices", "tensors_per_part"),
    [
        ("gpt-oss", "BF16", 20),
        ("seed-oss", "F16", 0),
        ("smollm2", "F32", 0),
        ("llama3", "BF16", 7),
        ("qwen2", "F16", 0),
        ("qwen3", "BF16", 0),
    ],
)
def test_gguf_holds_the_same_model(case_of, name, matrices, tensors_per_part, tmp_path):
    case = case_of(name)
    path = checkpoints.write_gguf(tmp_path / "model.gguf", case.model, matrices, tensors_per_part)
    assert largest_difference(logits(path, SHORT, SHORT_PREFILL, *REFERENCE), case.expected_short) < TOLERANCE


def test_q8_0_is_read_as_ggufs_own_library_reads_it(case_of, tmp_path):
    model = case_of("qwen3").model
    kind = checkpoints.gguf.GGMLQuantizationType.Q8_0
    rounded = {
        name: checkpoints.gguf.dequantize(checkpoints.gguf.quantize(tensor, kind), kind) if tensor.ndim == 2 else tensor
        for name, tensor in model.tensors.items()
    }
    folder = checkpoints.write_folder(tmp_path / "model", dataclasses.replace(model, tensors=rounded), torch.float32)
    actual = logits(checkpoints.write_gguf(tmp_path / "model.gguf", model), SHORT, SHORT_PREFILL, *REFERENCE)
    assert largest_difference(actual, oracle.logits(oracle.load(folder), SHORT, SHORT_PREFILL)) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("gpt-oss", torch.bfloat16), ("seed-oss", torch.float16), ("llama3", torch.float32), ("qwen3", torch.bfloat16)],
)
def test_a_model_as_transformers_5_saves_it(case_of, name, dtype, tmp_path):
    """It has `rope_parameters`, and gpt-oss's experts are unquantised and transposed."""
    case = case_of(name)
    loaded = oracle.load(case.folder)
    config = AutoConfig.from_pretrained(case.folder)
    config.__dict__.pop("quantization_config", None)
    plain = type(loaded)(config)
    plain.load_state_dict(loaded.state_dict())
    plain.to(dtype).save_pretrained(tmp_path / "saved", max_shard_size="5MB")
    assert "rope_parameters" in json.loads((tmp_path / "saved/config.json").read_text())
    assert (
        largest_difference(logits(tmp_path / "saved", SHORT, SHORT_PREFILL, *REFERENCE), case.expected_short)
        < TOLERANCE
    )
    assert_meets_fidelity_bar(name, logits(tmp_path / "saved", SHORT, SHORT_PREFILL), case.expected_short)


YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
VARIANTS = {
    "linear": ("smollm2", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "attention factor": ("smollm2", {"rope_scaling": YARN | {"attention_factor": 0.8, "beta_fast": 4, "beta_slow": 2}}),
    "mscale": ("smollm2", {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    "theta in the object": ("smollm2", {"rope_scaling": YARN | {"rope_theta": 500.0}}),
    "both objects": ("smollm2", {"rope_scaling": YARN, "rope_parameters": {"rope_type": "default"}}),
    "qwen windows": ("qwen2", {"use_sliding_window": True, "sliding_window": 50, "max_window_layers": 1}),
    "output bias": ("seed-oss", {"attention_bias": False, "attention_out_bias": True, "mlp_bias": True}),
    "odd sizes": ("llama3", checkpoints.sizes(100, 75, 5, 1)),
    "implied yarn and windows": ("gpt-oss", {"rope_scaling": None, "layer_types": None, "sliding_window": 33}),
    "128 experts": ("gpt-oss", checkpoints.sizes(96, 64, 4, 2) | {"num_local_experts": 128, "layer_types": None}),
}  # fmt: skip


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_settings_are_read_as_transformers_reads_them(variant, tmp_path):
    name, changes = VARIANTS[variant]
    folder = checkpoints.write_folder(
        tmp_path / "model", checkpoints.random_model(name, num_hidden_layers=2, **changes)
    )
    expected = oracle.logits(oracle.load(folder), SHORT, SHORT_PREFILL)
    assert largest_difference(logits(folder, SHORT, SHORT_PREFILL, *REFERENCE), expected) < TOLERANCE
    assert_meets_fidelity_bar(name, logits(folder, SHORT, SHORT_PREFILL), expected)


def test_both_clamps_of_the_swiglu_act(tmp_path):
    model = checkpoints.random_model("gpt-oss", num_hidden_layers=2, layer_types=None)
    for name, tensor in model.tensors.items():
        if name.endswith("gate_up_proj_scales"):
            tensor += 3
    folder = checkpoints.write_folder(tmp_path / "model", model)
    expected = oracle.logits(oracle.load(folder), SHORT[:40], 30)
    assert largest_difference(logits(folder, SHORT[:40], 30, *REFERENCE), expected) < TOLERANCE
    (folder / "config.json").write_text(json.dumps(model.config | {"swiglu_limit": 1000.0}))
    assert largest_difference(logits(folder, SHORT[:40], 30, *REFERENCE), expected) > 100 * TOLERANCE


@pytest.mark.heavy
@pytest.mark.parametrize("fault", ["a rounded YaRN ramp", "a window of 129", "a missing sink"])
def test_the_comparison_catches(case_of, fault, tmp_path):
    case = case_of("gpt-oss")
    config, tensors = dict(case.model.config), dict(case.model.tensors)
    if "YaRN" in fault:
        config["rope_scaling"] = config["rope_scaling"] | {"truncate": True}
    elif "window" in fault:
        config["sliding_window"] = 129
    else:
        name = "model.layers.2.self_attn.sinks"
        tensors[name] = np.concatenate([[-1e4], tensors[name][1:]])
    folder = checkpoints.write_folder(
        tmp_path / "model", dataclasses.replace(case.model, config=config, tensors=tensors)
    )
    difference = largest_difference(logits(folder, TOKENS, PREFILL, *REFERENCE), case.expected)
    print(f"{fault}: largest difference {difference:.3f}")
    assert difference > 5 * TOLERANCE


@pytest.mark.parametrize("name", ["gpt-oss", "seed-oss"])
def test_logits_are_identical_across_chunks_and_threads(case_of, name):
    folder = case_of(name).folder
    first = logits(folder, SHORT, SHORT_PREFILL, "--threads", 1)
    for threads, chunk in ((2, 1), (3, 37), (8, 128)):
        assert (
            logits(folder, SHORT, SHORT_PREFILL, "--threads", threads, "--prefill-chunk", chunk).tobytes()
            == first.tobytes()
        )
    assert logits(folder, SHORT, len(SHORT)).tobytes() == first[-1:].tobytes()


def test_a_tied_model_may_store_its_head_alone(case_of, tmp_path):
    case = case_of("qwen2")
    tensors = {name.replace("model.embed_tokens", "lm_head"): tensor for name, tensor in case.model.tensors.items()}
    folder = checkpoints.write_folder(tmp_path / "model", dataclasses.replace(case.model, tensors=tensors))
    assert largest_difference(logits(folder, SHORT, SHORT_PREFILL, *REFERENCE), case.expected_short) < TOLERANCE
