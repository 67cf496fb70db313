"""Each limit on a model's files and on the Hub's answers, just past its value, under caps on memory and time."""

import json
import os
import struct
from pathlib import Path

import pytest
import vocabularies
from command import address_space, refusal, tetrad
from mock_hub import REPOSITORY

pytestmark = [pytest.mark.heavy, pytest.mark.linux]

MIB = 1 << 20
HEADER = 100 * MIB
SHARD = "model-00000-of-00001.safetensors"
GGUF_U8, GGUF_U32, GGUF_STRING, GGUF_ARRAY = 0, 4, 8, 9


def caps(memory=1536 * MIB):
    return {"timeout": 120, **address_space(memory)}


def refused(model, **options):
    return refusal("plan", model, "--device", "cpu", **caps(**options))


def write(path, content, size=0):
    """A hole fills the file up to `size`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    os.truncate(path, max(size, path.stat().st_size))
    return path


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors.index.json", "chat_template.jinja", "tokenizer.json"]
)
def test_the_size_of_a_text_file(folder, name):
    write(folder / name, "{", HEADER + 1)
    message = refusal("run", folder, "Hi", "--device", "cpu", **caps())
    assert f"{name} is larger than the limit of 100.0 MiB; check" in message


@pytest.mark.parametrize(
    ("opening", "closing", "count", "words"),
    [("[", "]", 128, "limit of 128 levels"), ("0,", "", (4 << 20) - 1, "limit of 4194304 values")],
)
def test_json(folder, opening, closing, count, words):
    write(folder / "config.json", f"[{opening * count}0{closing * count}]")
    assert words in refused(folder)


@pytest.mark.parametrize(
    ("key", "most"),
    [
        ("num_hidden_layers", 1024),
        ("num_attention_heads", 1024),
        ("num_key_value_heads", 1024),
        ("num_local_experts", 1024),
        ("num_experts_per_tok", 1024),
        ("head_dim", 512),
        ("hidden_size", 1 << 20),
        ("intermediate_size", 1 << 20),
        ("vocab_size", 1 << 22),
        ("max_position_embeddings", 1 << 24),
        ("sliding_window", 1 << 24),
    ],
)
def test_a_size_in_the_config(folder, small_model, key, most):
    write(folder / "config.json", json.dumps(small_model.config | {key: most + 1}))
    message = refused(folder)
    assert f'"{key}" is {most + 1}, but must be a whole number' in message
    assert message.endswith(f" to {most}")


def test_a_config_at_every_limit_takes_no_memory_before_its_tensors_are_checked(folder, small_model):
    largest = dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_local_experts"], 1024)
    largest |= {"head_dim": 512, "hidden_size": 1 << 20, "intermediate_size": 1 << 20, "vocab_size": 1 << 22}
    write(folder / "config.json", json.dumps(small_model.config | largest | {"max_position_embeddings": 1 << 24}))
    assert "the config calls for" in refused(folder)


def safetensors(count=1, shape=(0,), offsets=(0, 0)):
    header = json.dumps({str(i): {"dtype": "F32", "shape": shape, "data_offsets": offsets} for i in range(count)})
    return struct.pack("<Q", len(header)) + header.encode()


SAFETENSORS = {
    "header": (lambda: struct.pack("<Q", HEADER + 1), "header is over the limit of 100.0 MiB; download"),
    "tensors": (lambda: safetensors(count=100_001), "limit of 100000 tensors; check"),
    "rank": (lambda: safetensors(shape=[1] * 9), "at most 8 sizes"),
    "size": (lambda: safetensors(shape=[(1 << 50) + 1]), f"to {1 << 50}"),
    "offset": (lambda: safetensors(offsets=[0, (1 << 50) + 1]), f"to {1 << 50}"),
}


@pytest.mark.parametrize("limit", SAFETENSORS)
def test_safetensors(folder, limit):
    content, words = SAFETENSORS[limit]
    write(folder / SHARD, content(), 2 * HEADER)
    assert words in refused(folder)


def gguf(tensors, keys, *parts):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + b"".join(parts)


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def number(key, value):
    return text(key) + struct.pack("<II", GGUF_U32, value)


def array(key, kind, count):
    return text(key) + struct.pack("<IIQ", GGUF_ARRAY, kind, count)


def tensor(*shape, offset=0):
    return text("t") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, offset)


def llama(*more, layers=1):
    sizes = ("embedding_length", "feed_forward_length", "attention.head_count")
    keys = [text("general.architecture") + struct.pack("<I", GGUF_STRING) + text("llama")]
    keys += [number("llama.block_count", layers), *(number(f"llama.{size}", 64) for size in sizes), *more]
    return gguf(0, len(keys), *keys)


GGUF = {
    "header": (gguf(0, 1, struct.pack("<Q", HEADER - 31)), "header is over the limit of 100.0 MiB; download"),
    "tensors": (gguf(100_001, 0), "100001 tensors, and the limit is 100000; download"),
    "keys": (gguf(0, 65_537), "65537 metadata keys, and the limit is 65536; download"),
    "array": (gguf(0, 1, array("a", GGUF_U8, (8 << 20) + 1)), "the limit is 8388608; download"),
    "arrays": (gguf(0, 2, array("a", GGUF_U8, 1), b"x", array("b", GGUF_U8, 8 << 20)), "limit of 8388608 items"),
    "nesting": (gguf(0, 1, array("a", GGUF_ARRAY, 1)), "has the type 9"),
    "rank": (gguf(1, 0, tensor(1, 1, 1, 1, 1)), "has 5 dimensions"),
    "values": (gguf(1, 0, tensor(1 << 24, (1 << 24) + 1)), "no valid shape"),
    "offset": (gguf(1, 0, tensor(1, offset=(1 << 48) + 1)), "no valid offset"),
    "alignment": (gguf(0, 1, number("general.alignment", (1 << 30) + 1)), f"to {1 << 30}"),
    "parts": (gguf(0, 1, number("split.count", 65_536)), "to 65535"),
    "layers": (llama(layers=1025), "to 1024"),
    "tokens": (llama(array("tokenizer.ggml.tokens", GGUF_STRING, (4 << 20) + 1)), "from 1 to 4194304; convert"),
}


@pytest.mark.parametrize("limit", GGUF)
def test_gguf(tmp_path, limit):
    content, words = GGUF[limit]
    assert words in refused(write(tmp_path / "m.gguf", content, 2 * HEADER))


def test_a_gguf_array_takes_no_memory_for_items_that_the_file_lacks(tmp_path):
    path = write(tmp_path / "m.gguf", gguf(0, 1, array("a", GGUF_STRING, 8 << 20)))
    assert "is truncated" in refused(path, memory=256 * MIB)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, content):
    """Of a protobuf message."""
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    return varint(number << 3 | 2) + varint(len(content)) + content


def initializer(name, *fields):
    return field(5, field(8, str(name).encode()) + b"".join(fields))


def external(name, location):
    return initializer(name, field(13, field(1, b"location") + field(2, location.encode())), field(14, 1))


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return graph


ONNX = {
    "graph": (lambda: field(1, field(3, bytes(HEADER))), "graph is over the limit of 100.0 MiB; download"),
    "fields": (lambda: field(3, 0) * (4 << 20), "limit of 4194304 fields; download"),
    "nodes": (lambda: field(1, b"") * 100_001, "limit of 100000 nodes; download"),
    "tensors": (lambda: b"".join(map(initializer, range(100_001))), "limit of 100000 tensors; download"),
    "data files": (lambda: b"".join(external(i, f"{i}.data") for i in range(257)), "limit of 256 data files"),
    "path": (lambda: external(0, "x" * 256), "no file inside the model's folder"),
    "rank": (lambda: initializer(0, field(1, 1) * 9), "no valid shape"),
    "values": (lambda: initializer(0, field(1, (1 << 48) + 1)), "no valid shape"),
    "subgraphs": (lambda: nested_graphs(20_000), '"logits" comes from no node'),
}


@pytest.mark.parametrize("limit", ONNX)
def test_onnx(tmp_path, limit):
    graph, words = ONNX[limit]
    decoder = {"filename": "model.onnx", "hidden_size": 64, "head_size": 64}
    decoder |= dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1)
    model = {"type": "llama", "vocab_size": 64, "context_length": 64, "decoder": decoder}
    write(tmp_path / "genai_config.json", json.dumps({"model": model}))
    write(tmp_path / "model.onnx", field(7, graph()))
    for i in range(257):
        (tmp_path / f"{i}.data").touch()
    assert words in refused(tmp_path)


def split_by(*patterns):
    def change(tokenizer):
        steps = [{"type": "Split", "behavior": "Isolated", "pattern": {"Regex": pattern}} for pattern in patterns]
        tokenizer["pre_tokenizer"]["pretokenizers"][:1] = steps

    return change


TOKENIZER = {
    "id": (lambda t: t["model"]["vocab"].update(far=1 << 22), "the limit is 4194303; download"),
    "merges": (lambda t: t["model"].update(merges=["a b"] * ((4 << 20) + 1)), "limit of 4194304 merges; download"),
    "added token": (lambda t: t["added_tokens"][0].update(content="a" * 257), "limit of 256 bytes; use"),
    "patterns": (split_by(*"a" * 17), "limit of 16 pre-tokenizers; use"),
    "groups": (split_by("(" * 251 + "a" + ")" * 251), "too deeply nested"),
    "backtracking": (split_by(r"(a{1,30}){1,30}\d"), "match limit exceeded); use"),
    "stack": (split_by(r"(a|b)*\d"), "pattern fails on this text"),
    "heap": (split_by(r"(*NO_JIT)(a|b)*\d"), "heap limit exceeded); use"),
}


@pytest.mark.parametrize("limit", TOKENIZER)
def test_tokenizer_json(tmp_path, limit):
    change, words = TOKENIZER[limit]
    stored = json.loads(vocabularies.trained_json("qwen2"))
    change(stored)
    write(tmp_path / "tokenizer.json", json.dumps(stored))
    assert words in refusal("tokenize", tmp_path, stdin="a" * MIB, **caps())


def test_the_nesting_of_tokenizer_json(tmp_path):
    write(tmp_path / "tokenizer.json", "[" * 1025 + "0" + "]" * 1025)
    assert "too deep" in refusal("tokenize", tmp_path, **caps())


def test_the_size_of_a_text(folder):
    assert "limit of 64.0 MiB" in refusal("tokenize", folder, stdin=bytes(64 * MIB + 1), **caps())


def test_the_size_of_a_listing(hub):
    hub.statuses = [(200, {}, b" " * (16 * MIB + 1))]
    assert "limit of 16.0 MiB; download the model another way" in refused(REPOSITORY)


def test_the_files_of_a_repository(hub):
    """Each name at the limit claims as many parts as a name can."""
    hub.files = {f"m{i}-Q8_0-00001-of-99999.gguf": b"" for i in range(100_000)}
    assert 'it lacks "m0-Q8_0-00002-of-99999.gguf"' in refusal("plan", f"{REPOSITORY}:m0-Q8_0", **caps())
    hub.files["README.md"] = b""
    assert "limit of 100000 files; download the model another way" in refused(REPOSITORY)


def test_the_size_of_a_settings_file_on_the_hub(hub):
    hub.files["config.json"] = bytes(HEADER + 1)
    assert f"config.json of {REPOSITORY} is larger than the limit of 100.0 MiB" in refusal("pull", REPOSITORY, **caps())
    assert hub.downloads() == []


def test_redirects(hub):
    hub.statuses = [(307, {"Location": "/again"})] * 11
    assert "Maximum (10) redirects" in refused(REPOSITORY)
    listing = {"sha": hub.commit, "siblings": [{"rfilename": "m.gguf"}]}
    hub.statuses = [(200, {}, json.dumps(listing).encode()), *[(307, {"Location": "/again"})] * 11]
    assert "more than 10 times; check HF_ENDPOINT" in refused(REPOSITORY)


def test_the_size_of_the_token_file(hub):
    write(Path(os.environ["HF_HOME"]) / "token", "x" * 4097)
    assert "token is larger than the limit of 4.0 KiB" in refused(REPOSITORY)


def search_faults():
    return tetrad("list", "--verbose", **caps()).stderr


@pytest.mark.parametrize("folder", ["", "maker/Model"])
def test_the_entries_of_another_programs_folder(folder):
    top = Path.home() / ".lmstudio/models" / folder
    top.mkdir(parents=True)
    for i in range(20_001):
        (top / f"m{i}-00001-of-99999.gguf").touch()
    assert f"{top} holds more than the limit of 20000 entries; give" in search_faults()


def test_the_depth_of_a_variant(gguf_file):
    top = Path.home() / ".lmstudio/models/maker/Model"
    write(top / "1/2/3/4/m-Q8_0.gguf", gguf_file.read_bytes())
    write(top / "1/2/3/4/5/m-F16.gguf", gguf_file.read_bytes())
    assert [line.split()[0] for line in tetrad("list", **caps()).stdout.splitlines()[1:]] == ["maker/Model:Q8_0"]


@pytest.mark.parametrize(
    ("content", "size", "words"),
    [("{", 4 * MIB + 1, "limit of 4.0 MiB"), (json.dumps({"manifests": [{}] * 17}), 0, "limit of 16 manifests; run")],
    ids=["size", "runners"],
)
def test_a_manifest_of_ollamas(content, size, words):
    write(Path.home() / ".ollama/models/manifests/registry.ollama.ai/library/m/latest", content, size)
    assert words in search_faults()
