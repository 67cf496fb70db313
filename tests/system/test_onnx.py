"""Folders that ONNX Runtime GenAI's builder exports, against ONNX Runtime's dequantisation run through transformers."""

import dataclasses
import functools
import importlib
import json
import os
import random
import shutil

import checkpoints
import numpy as np
import onnx
import pytest
import vocabularies
from command import logits, tetrad
from layouts import PREFILL, REFERENCE, TOKENS, TOLERANCE, assert_runs_as, run_refusal, small
from onnx import TensorProto, helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to its makers unless this is set before it loads
onnxruntime = importlib.import_module("onnxruntime")
builder = importlib.import_module("onnxruntime_genai.models.builder")

CLASSES = {"gpt_oss": "GptOss", "llama": "Llama", "qwen2": "Qwen2", "qwen3": "Qwen3"}
EMBEDDING_TOO = "op_types_to_quantize=MatMul/Gather"
GPT_OSS = ("gpt-oss", 320, 448)
# The model, the precision, the execution provider, and the builder's options.
EXPORTS = {
    "cpu": (GPT_OSS, "int4", "cpu", EMBEDDING_TOO),
    "webgpu": (GPT_OSS, "int4", "webgpu"),
    "zero points": (("gpt-oss", 288, 448), "int4", "cpu", EMBEDDING_TOO, "is_symmetric=false"),
    "mixed": (GPT_OSS, "int4", "cpu", "algo_config=k_quant_mixed", "moe_quant_type=int8"),
    "partial blocks": (GPT_OSS, "int4", "cpu", "block_size=128", "qmoe_block_size=128", "disable_qkv_fusion=true"),
    "floats": (GPT_OSS, "fp32", "cpu"),
    "smollm2": (("smollm2",), "int4", "cpu", EMBEDDING_TOO, "shared_embeddings=true"),
    "qwen2": (("qwen2",), "int4", "cpu", "algo_config=rtn", "block_size=64"),
    "qwen3": (("qwen3",), "int4", "cpu"),
    "qwen3 for webgpu": (("qwen3",), "int4", "webgpu"),
}
REFUSED = {"cuda": (GPT_OSS, "int4", "cuda"), "tied floats": (("smollm2",), "fp32", "cpu", "shared_embeddings=true")}


def model_of(export):
    model = small(*(EXPORTS | REFUSED)[export][0])
    if model.config["model_type"] != "qwen3":
        return model
    # The builder knows YaRN only as gpt-oss has it: with its betas given, and its ramp not rounded.
    yarn = model.config["rope_scaling"] | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
    return dataclasses.replace(model, config=model.config | {"rope_scaling": yarn})


def export_model(root, model, precision, provider, *options):
    source = checkpoints.write_folder(root / "source", model)
    architecture = CLASSES[model.config["model_type"]] + "ForCausalLM"
    extra = {"architectures": [architecture], "eos_token_id": vocabularies.TRAINED_TOKENS + 2}
    (source / "config.json").write_text(json.dumps(model.config | extra))
    (source / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    arguments = ("", str(source), str(root / "onnx"), precision, provider, str(root / "cache"))
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, ["hf_token=false", *options]))
    return root / "onnx"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def make(export):
        return export_model(tmp_path_factory.mktemp("onnx"), model_of(export), *(EXPORTS | REFUSED)[export][1:])

    return make


@pytest.fixture
def copy(exported, tmp_path):
    return shutil.copytree(exported("cpu"), tmp_path / "onnx")


def attributes(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def run_node(op, inputs, position, given, **settings):
    """One of ONNX Runtime's own operators in float32. `given` is the input at `position`; the rest are constants."""
    tensors = []
    for i, tensor in enumerate(inputs):
        array = numpy_helper.to_array(tensor) if isinstance(tensor, TensorProto) else tensor
        tensors.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == np.float16 else array, str(i))
        )
    names = [tensor.name for tensor in tensors]
    names.insert(position, "x")
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(given.dtype), given.shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node(op, names, ["y"], domain="com.microsoft", **settings)], op, [x], [y])
    graph.initializer.extend(tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": given})[0]


def expanded(inputs, rows, columns, bits, block_size):
    identity = np.eye(columns, dtype=np.float32)
    return run_node("MatMulNBits", inputs, 0, identity, K=columns, N=rows, bits=bits, block_size=block_size).T


def expanded_experts(codes, scales, bits, block_size):
    experts, rows, width = codes.shape
    blocks = np.pad(codes.reshape(-1, width), [(0, 0), (0, -width % (block_size * bits // 8))])
    inputs = [blocks.reshape(experts * rows, scales.shape[-1], -1), scales.reshape(experts * rows, -1)]
    return expanded(inputs, experts * rows, width * 8 // bits, bits, block_size).reshape(experts, rows, -1)


def dequantized(folder, model):
    """In the form of `checkpoints.as_rows`. Unlike tetrad, this goes by the builder's names."""
    graph = onnx.load(folder / "model.onnx").graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    found = {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}
    for node in graph.node:
        settings, inputs = attributes(node), [tensors[name] for name in node.input if name in tensors]
        module = node.name[1:].rpartition("/")[0].replace("/", ".")
        if node.op_type == "MatMulNBits":
            found[f"{module}.weight"] = expanded(inputs, *(settings[key] for key in ("N", "K", "bits", "block_size")))
        elif node.op_type == "MatMul":
            found[f"{module}.weight"] = found[node.input[1]].T
        elif node.op_type == "GatherBlockQuantized" and node.input[0] in tensors:
            found[f"{module}.weight"] = run_node(node.op_type, inputs, 1, np.arange(checkpoints.VOCABULARY), **settings)
        elif node.op_type == "QMoE":
            for codes, scales in (node.input[2:4], node.input[5:7]):
                found[codes.replace("qweight", "weight")] = expanded_experts(
                    found[codes], found[scales], settings["expert_weight_bits"], settings["block_size"]
                )
    found.setdefault("model.embed_tokens.weight", found["lm_head.weight"])
    sizes = np.cumsum([model.config[key] * model.head_dim for key in ("num_attention_heads", "num_key_value_heads")])
    rows = {}
    for name, tensor in found.items():
        for theirs, ours in (
            (".Add.", "."), (".attn.", ".self_attn."), (".moe.", ".mlp."), ("_norm.layernorm", "_norm"),
            ("layers.2.final_norm_layernorm", "norm"),
        ):  # fmt: skip
            name = name.replace(theirs, ours)
        if name.endswith(("qkv_proj.weight", "qkv_proj.bias")):
            rows |= {name.replace("qkv", part): own for part, own in zip("qkv", np.split(tensor, sizes), strict=True)}
        rows[name] = tensor
    return {name: rows[name].astype(np.float32) for name in [*checkpoints.as_rows(model), "lm_head.weight"]}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_runs_as_its_weights_say(exported, export):
    model = model_of(export)
    untied = dataclasses.replace(model, config=model.config | {"tie_word_embeddings": False})
    assert_runs_as(exported(export), untied, dequantized(exported(export), model))


@pytest.mark.parametrize(("export", "count"), [("cpu", 2200), ("zero points", 200), ("qwen3", 2200)])
def test_onnx_runtime_gives_the_same_logits(exported, export, count):
    """This checks what the experts' codes mean, and RoPE's frequencies far enough out for an error to show."""
    tokens, config = (TOKENS * 11)[:count], model_of(export).config
    graph = onnx.load(exported(export) / "model.onnx")
    for node in graph.graph.node:
        for attribute in node.attribute:
            if attribute.name in ("accuracy_level", "sliding_window_cache"):
                attribute.i = 0  # float32 activations, and a plain cache
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    empty = np.zeros((1, config["num_key_value_heads"], 0, config["head_dim"]), np.float32)
    inputs = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, count), np.int64)}
    inputs["position_ids"] = np.arange(count)[None]
    expected = session.run(["logits"], {given.name: inputs.get(given.name, empty) for given in session.get_inputs()})
    actual = logits(exported(export), tokens, count - 20, *REFERENCE)
    assert np.abs(actual - expected[0][0, -21:]).max() < TOLERANCE


def edit_config(folder, change):
    config = json.loads((folder / "genai_config.json").read_text())
    change(config["model"])
    (folder / "genai_config.json").write_text(json.dumps(config))


def edit_graph(folder, change):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    change(model.graph)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def first(graph, op):
    return next(node for node in graph.node if node.op_type == op)


def set_attribute(op, name, value):
    def change(graph):
        node = first(graph, op)
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        node.ClearField("attribute")
        node.attribute.extend(kept if value is None else [*kept, helper.make_attribute(name, value)])

    return change


def set_external(key, value):
    def change(graph):
        tensor = next(tensor for tensor in graph.initializer if tensor.name == "lm_head.MatMul.weight_Q4")
        next(entry for entry in tensor.external_data if entry.key == key).value = value

    return change


def test_names_and_the_places_of_the_data_do_not_matter(copy):
    """The published WebGPU folder has its own file name and seven data files."""
    expected = logits(copy, TOKENS, PREFILL).tobytes()
    model = onnx.load(copy / "model.onnx")
    names = {tensor.name: f"t{i}" for i, tensor in enumerate(model.graph.initializer)}
    for node in model.graph.node:
        node.name = ""
        node.input[:] = [names.get(name, name) for name in node.input]
    for i, tensor in enumerate(model.graph.initializer):
        tensor.name = names[tensor.name]
        if len(tensor.dims) > 1:
            onnx.external_data_helper.set_external_data(tensor, f"model_q4f16.onnx_data_{i % 7}")
    for old in copy.glob("model.onnx*"):
        old.unlink()
    (copy / "onnx").mkdir()
    onnx.save(model, copy / "onnx/model_q4f16.onnx")
    assert len(list(copy.glob("onnx/*_data_*"))) == 7
    edit_config(copy, lambda config: config["decoder"].update(filename="onnx/model_q4f16.onnx"))
    path = copy / "genai_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert logits(copy, TOKENS, PREFILL).tobytes() == expected
    # As onnx-community publishes it, the config names a graph that is not there.
    path.write_bytes(path.read_bytes().replace(b"onnx/model_q4f16.onnx", b"model.onnx"))
    for given in (copy, f"{copy}/onnx/", copy / "onnx/model_q4f16.onnx"):
        assert logits(given, TOKENS, PREFILL).tobytes() == expected


def test_gpt_oss_keeps_its_own_rope_whatever_the_tables_say(copy):
    expected = logits(copy, TOKENS, PREFILL).tobytes()
    model = onnx.load(copy / "model.onnx")
    angles = np.outer(np.arange(4096), 150000 ** -np.linspace(0, 1, 32, endpoint=False))
    for tensor in model.graph.initializer:
        if turn := {"cos_cache": np.cos, "sin_cache": np.sin}.get(tensor.name):
            tensor.CopyFrom(numpy_helper.from_array(turn(angles).astype(np.float32), tensor.name))
    onnx.save(model, copy / "model.onnx")
    assert logits(copy, TOKENS, PREFILL).tobytes() == expected


def test_the_builders_own_sampling_settings_are_not_taken_for_the_models(copy):
    """It writes `do_sample: false` for a model that says nothing."""
    answers = {tetrad("run", copy, "Hi", "--raw", "--max-tokens", 8, "--seed", seed).stdout for seed in (1, 2)}
    assert len(answers) == 2


def test_other_exports_are_refused_with_one_that_works(exported):
    message = run_refusal(exported("cuda"))
    assert "pre-packed for CUDA" in message
    assert "cpu_and_mobile/ or webgpu/" in message
    assert "shared_embeddings=false" in run_refusal(exported("tied floats"))


def test_cudas_experts_count_as_pre_packed_unless_they_say_otherwise(copy):
    edit_config(copy, lambda config: config["decoder"]["session_options"].update(provider_options=[{"cuda": {}}]))
    assert "pre-packed for CUDA" in run_refusal(copy)
    edit_graph(copy, lambda graph: [
        node.attribute.append(helper.make_attribute("weights_prepacked", 0))
        for node in graph.node if node.op_type == "QMoE"
    ])  # fmt: skip
    assert logits(copy, [1, 2], 2).shape == (1, checkpoints.VOCABULARY)


def test_smooth_softmax_may_state_its_default(copy):
    expected = logits(copy, [1, 2], 2)
    edit_graph(copy, set_attribute("GroupQueryAttention", "smooth_softmax", -1))
    assert np.array_equal(logits(copy, [1, 2], 2), expected)


def make_a_cycle(graph):
    graph.node.append(helper.make_node("Cast", ["loop"], ["loop"]))
    first(graph, "GroupQueryAttention").input[0] = "loop"


def transpose_experts(graph):
    dims = next(
        tensor for tensor in graph.initializer if tensor.name.endswith("0.moe.experts.gate_up_proj.qweight")
    ).dims
    dims[1], dims[2] = 2 * dims[2], dims[1] // 2


def add_mixing_weights(graph):
    inputs = first(graph, "QMoE").input
    inputs.extend([""] * (14 - len(inputs)) + [inputs[1]])


GRAPH_FAULTS = {
    "pre-packed": (set_attribute("QMoE", "weights_prepacked", 1), "pre-packed for CUDA"),
    "scales by row": (set_attribute("QMoE", "block_size", None), "pre-packed for CUDA"),
    "fp4": (set_attribute("QMoE", "quant_type", "fp4"), "pre-packed for CUDA"),
    "transposed": (transpose_experts, "not pre-packed for CUDA"),
    "pre-packed matrix": (set_attribute("MatMulNBits", "weight_prepacked", 1), "pre-packed for CUDA"),
    "gate first": (set_attribute("QMoE", "swiglu_fusion", 2), "swiglu_fusion 2"),
    "3 bits": (set_attribute("MatMulNBits", "bits", 3), "of 3 bits"),
    "blocks of 16": (set_attribute("MatMulNBits", "block_size", 16), "blocks of 16"),
    "blocks of 64": (set_attribute("MatMulNBits", "block_size", 64), "512 rows of 5 floats"),
    "no rows": (set_attribute("MatMulNBits", "N", -1), "the N -1"),
    "soft cap": (set_attribute("GroupQueryAttention", "softcap", 30.0), "softcap 30"),
    "not causal": (set_attribute("GroupQueryAttention", "causal", 0), "causal 0"),
    "smooth softmax": (set_attribute("GroupQueryAttention", "smooth_softmax", 1), "smooth_softmax 1"),
    "late limit": (set_attribute("QMoE", "swiglu_limit_after_activation", 1), "swiglu_limit_after_activation 1"),
    "mixing weights": (add_mixing_weights, "weighs its experts by other values"),
    "default epsilon": (set_attribute("SkipSimplifiedLayerNormalization", "epsilon", None), "epsilon 1e-12"),
    "another operator": (lambda graph: setattr(first(graph, "QMoE"), "op_type", "Gemm"), 'kind "Gemm"'),
    "a cycle": (make_a_cycle, '"loop"'),
    "outside": (set_external("location", "../onnx/model.onnx.data"), "no file inside the model's folder"),
    "absolute": (set_external("location", __file__), "no file inside the model's folder"),
    "no such file": (set_external("location", "more.data"), "more.data is missing"),
    "past the end": (set_external("offset", "99999999999"), "model.onnx.data is truncated"),
    "negative": (set_external("offset", "-1"), 'the offset "-1"'),
    "short": (set_external("length", "8"), "has 8 bytes"),
}


@pytest.mark.parametrize("fault", GRAPH_FAULTS)
def test_a_graph_that_is_not_read_is_refused(copy, fault):
    change, words = GRAPH_FAULTS[fault]
    edit_graph(copy, change)
    assert words in run_refusal(copy)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_hidden_layers": 3}, "fewer layers than the 3"),
        ({"num_hidden_layers": 1}, "more layers than the 1"),
        ({"num_attention_heads": 8}, "num_heads 4, where 8 belongs"),
        ({"hidden_size": 64}, "rows of 64 codes"),
        ({"filename": "../onnx/model.onnx"}, "a file inside the model's folder"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(copy, changes, words):
    edit_config(copy, lambda config: config["decoder"].update(changes))
    assert words in run_refusal(copy)


@pytest.mark.parametrize("name", ["genai_config.json", "model.onnx", "model.onnx.data"])
def test_a_damaged_file_is_named(copy, name):
    content = (copy / name).read_bytes()
    for damaged in (content[: len(content) // 2], b"", b"<!DOCTYPE html>" * 20):
        (copy / name).write_bytes(damaged)
        assert str(copy / name) in run_refusal(copy)
    (copy / name).unlink()
    assert f"{copy / name} is missing" in run_refusal(copy)


def test_a_data_file_that_was_never_filled_can_be_planned_but_not_run(exported, tmp_path):
    copy = shutil.copytree(exported("qwen2"), tmp_path / "onnx")
    data = copy / "model.onnx.data"
    data.write_bytes(bytes(data.stat().st_size))
    tetrad("plan", copy)
    assert "is incomplete" in run_refusal(copy)


def test_no_damage_to_a_graph_crashes(copy):
    generator = random.Random(0)
    content = (copy / "model.onnx").read_bytes()
    for _ in range(200):
        damaged = bytearray(content)
        for _ in range(2):
            damaged[generator.randrange(len(content))] = generator.choice([0, 1, 2, 48, 57, 127, 128, 255])
        (copy / "model.onnx").write_bytes(damaged)
        result = tetrad("run", copy, "Hi", "--raw", "--max-tokens", 1, "--context", 64, status=None)
        assert result.returncode == 0 or (result.returncode == 1 and result.stderr.startswith("error: ")), result.stderr
