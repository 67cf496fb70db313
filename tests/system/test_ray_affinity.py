"""What decides a request's replica. This needs no Ray; tests/ray has the rest."""

import collections
import importlib
import json
import struct

import package  # noqa: F401
import pytest

affinity = importlib.import_module("tetrad.ray.affinity")
RESPONSE = "resp_west2_" + "0" * 32
ITEM = "msg_east1_" + "a" * 32


def of(request, path="/", headers=None):
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    return affinity.affinity_of(path, headers or {}, body)


def messages(texts):
    turns = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return [{"role": "system", "content": "Be brief."}, *turns]


def claude_code(texts):
    """Its billing line and its cache marker both change with every turn."""
    turns = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in messages(texts)[1:]]
    turns[-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
    return of({"system": f"x-anthropic-billing-header: cch={len(texts)};", "messages": turns})


def binary_tensors(texts):
    tensors = {"reasoning_effort": b"low", "messages": json.dumps(messages(texts)).encode()}
    inputs = [{"name": name, "parameters": {"binary_data_size": 4 + len(data)}} for name, data in tensors.items()]
    head = json.dumps({"inputs": inputs}).encode()
    body = head + b"".join(struct.pack("<I", len(data)) + data for data in tensors.values())
    return of(body, headers={b"inference-header-content-length": b"%d" % len(head)})


SHAPES = {
    "chat": lambda texts: of({"messages": messages(texts)}),
    "responses": lambda texts: of({"input": messages(texts) if texts[1:] else texts[0]}),
    "claude code": claude_code,
    "cache key": lambda texts: of({"prompt_cache_key": texts[0], "input": texts[-1]}),
    "prompt": lambda texts: of({"prompt": "".join(texts)}),
    "prompts": lambda texts: of({"prompt": ["".join(texts), "other"]}),
    "tokens": lambda texts: of({"prompt": list("".join(texts).encode())}),
    "text_input": lambda texts: of({"text_input": "".join(texts)}),
    "parameters": lambda texts: of({"text_input": texts[-1], "parameters": {"messages": json.dumps(messages(texts))}}),
    "tensors": lambda texts: of({"inputs": [{"name": "messages", "data": [json.dumps(messages(texts))]}]}),
    "binary tensors": binary_tensors,
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_key_lasts_for_a_conversation_and_tells_it_from_others(shape):
    opening = "Tides at Århus? " * 100
    assert shape([opening]).key == shape([opening, "High.", "When?"]).key != shape(["And: " + opening]).key


@pytest.mark.parametrize(
    ("request_", "path", "owner"),
    [
        ({"previous_response_id": RESPONSE, "input": "Sure?"}, "/v1/responses", "west2"),
        (b"", f"/responses/{RESPONSE}/", "west2"),
        ({"input": [{"type": "item_reference", "id": ITEM}]}, "/v1/responses", "east1"),
        ({"input": [{"id": ITEM}]}, "/v1/responses", "east1"),
        ({"input": [{"id": ITEM, "role": "assistant", "content": "Yes."}]}, "/v1/responses", None),
        ({"previous_response_id": "resp_" + "0" * 32}, "/v1/responses", None),
    ],
)
def test_what_is_stored_has_an_owner(request_, path, owner):
    assert of(request_, path).replica == owner


def test_nonsense_has_no_affinity():
    bodies = [b"", b"\xff", b"[" * 100_000, [], {"messages": "{"}, {"messages": [1]}, {"prompt": 7}, {"inputs": [{}]}]
    bodies += [{"messages": [{"role": "user", "content": [{"text": 1}]}]}, {"previous_response_id": {}}]
    assert {of(body) for body in bodies} == {affinity.Affinity()}
    assert of({"prompt": "Hi"}, headers={b"inference-header-content-length": b"x"}) == affinity.Affinity()
    assert of({"prompt": "half an emoji: \ud83d"}).key


def test_keys_spread_evenly_and_only_move_to_a_new_replica():
    keys = [b"%d" % i for i in range(3000)]
    before = [affinity.ranked(key, ["a", "b", "c"])[0] for key in keys]
    after = [affinity.ranked(key, ["d", "c", "b", "a"])[0] for key in keys]
    assert sorted(count in range(900, 1100) for count in collections.Counter(before).values()) == [True] * 3
    assert {new for old, new in zip(before, after, strict=True) if new != old} == {"d"}
