"""Many requests at once, the prefix cache, and a server's life."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from command import tokenize
from prometheus_client.parser import text_string_to_metric_families
from serving import HI, TOOL, ScriptedServer, Server, answer, call, wait_for

PAGE = 32


def completion(generator, start=()):
    prompt = [*start, *(generator.randrange(1500) for _ in range(generator.randint(1, 300)))]
    return {
        "prompt": prompt,
        "seed": generator.randrange(10**6),
        "max_tokens": generator.randint(1, 150),
        "ignore_eos": True,
        "logprobs": 3,
        "return_tokens_as_token_ids": True,
    }


def scores(reply):
    """Each token, its log-probability and its rivals."""
    lists = [event["choices"][0]["logprobs"] for event in reply.events]
    keys = ("tokens", "token_logprobs", "top_logprobs")
    return [entry for part in lists if part for entry in zip(*(part[key] for key in keys), strict=True)]


@pytest.mark.parametrize("name", ["harmony", "seed-oss"])
def test_streamed_cached_and_loaded_give_the_same_bits_as_alone(served, name):
    generator = random.Random(1)
    common = completion(generator)["prompt"] * 2
    bodies = [completion(generator, common[: generator.randint(0, 400)]) for _ in range(24)]
    with Server(served[name], "--parallel", 1) as server:
        cold = [server.request("/v1/completions", body | {"cache_salt": str(i)}) for i, body in enumerate(bodies)]
        assert server.metric("tetrad_cached_tokens_total") == 0
    expected = [scores(reply) for reply in cold]
    assert [len(tokens) for tokens in expected] == [body["max_tokens"] for body in bodies]

    with Server(served[name], "--kv-tokens", 1200, "--prefill-chunk", 50, "--threads", 2) as server:
        assert [scores(server.request("/v1/completions", body)) for body in bodies] == expected
        assert server.metric("tetrad_cached_tokens_total") > 1000
        for stream in (False, True):
            connections = [server.send("/v1/completions", body | {"stream": stream}) for body in bodies]
            assert [scores(server.receive(connection)) for connection in connections] == expected


def test_preempted_answers_are_the_same(model):
    body = {"messages": HI, "seed": 5, "max_tokens": 400, "ignore_eos": True, "logprobs": True}
    with Server(model, "--kv-tokens", 1024) as server:
        together = server.chat(**body, n=6).json["choices"]
        assert server.metric("tetrad_preemptions_total") > 0
        for index, choice in enumerate(together):
            events = server.chat(**body | {"seed": 5 + index}, stream=True).events
            streamed = [entry for e in events for entry in (e["choices"][0]["logprobs"] or {"content": []})["content"]]
            assert streamed == choice["logprobs"]["content"]


def test_200_streams_with_random_disconnects(model):
    def client(seed):
        generator = random.Random(seed)
        body = completion(generator) | {"stream": True}
        leaves = generator.random() < 0.5
        connection = server.send("/v1/completions", body | {"max_tokens": 4000} if leaves else body)
        if not leaves:
            reply = server.receive(connection)
            assert reply.text.endswith("[DONE]\n\n")
            assert len(scores(reply)) == body["max_tokens"]
            return
        if lines := generator.choice([0, 0, 1, 30]):
            response = connection.getresponse()
            for _ in range(lines):
                response.readline()
            response.close()
        connection.close()

    with Server(model, "--kv-tokens", 6000) as server, ThreadPoolExecutor(200) as pool:
        list(pool.map(client, range(200)))
        server.wait_until_idle()
        assert len(server.logged(" 499 ")) > 50
        assert server.metric("vllm:kv_cache_usage_perc") == 0


def test_a_client_that_leaves_the_queue_or_its_prefill_frees_its_place(model):
    with Server(model, "--parallel", 1) as server:
        body = {"prompt": [7] * 131_000, "ignore_eos": True}
        first = server.send("/v1/completions", body)
        wait_for(lambda: server.metric("tetrad_kv_pages_in_use") > 0)
        second = server.send("/v1/completions", body)
        wait_for(lambda: server.metric("vllm:num_requests_waiting") == 1)
        second.close()
        wait_for(lambda: server.metric("vllm:num_requests_waiting") == 0)
        first.close()
        server.wait_until_idle()
        assert server.metric("tetrad_kv_pages_cached") < 131_000 / PAGE


@pytest.mark.parametrize("keeps_reasoning", [True, False])
def test_each_of_20_turns_pays_only_for_what_changed(model, keeps_reasoning):
    """An answer makes Harmony drop the reasoning of all the calls before it, so the prompt then parts far back."""
    generator = random.Random(2)

    def prose(words):
        return " ".join(generator.choices(["tide", "ebb", "flood", "quay", "north", "metres"], k=words))

    messages = [{"role": "system", "content": prose(200)}, *HI]
    with ScriptedServer(model, "--parallel", 1, "--prefill-chunk", 64) as server:
        seen = []
        for turn in range(20):
            script = answer(prose(50), prose(300)) if turn % 5 == 4 else call(reasoning=prose(300))
            reply = server.say(script).chat(messages, tools=[TOOL]).json
            prompt = tokenize(model, server.prompt, "--raw")
            pairs = enumerate(zip(prompt, seen, strict=False))
            unchanged = next((i for i, (new, old) in pairs if new != old), len(seen))
            assert reply["usage"]["prompt_tokens"] == len(prompt)
            assert unchanged - PAGE <= reply["usage"]["prompt_tokens_details"]["cached_tokens"] <= unchanged, turn
            seen = prompt + tokenize(model, script, "--raw")

            message = reply["choices"][0]["message"]
            messages.append({key: value for key, value in message.items() if keeps_reasoning or "reason" not in key})
            calls = message.get("tool_calls")
            following = {"role": "tool", "tool_call_id": calls[0]["id"]} if calls else {"role": "user"}
            messages.append(following | {"content": prose(100)})
        assert len(prompt) > 50 * 128


def test_metrics_are_what_prometheus_and_the_gateway_read(model):
    with Server(model, "--kv-tokens", 3200) as server:
        usage = server.chat(max_tokens=5, ignore_eos=True).json["usage"]
        families = text_string_to_metric_families(server.request("/metrics").text)
        samples = {sample.name: sample for family in families for sample in family.samples}
    assert samples["vllm:cache_config_info"].labels == {
        "model_name": "tiny",
        "block_size": "32",
        "num_gpu_blocks": "100",
    }
    for name in ("num_requests_waiting", "num_requests_running", "kv_cache_usage_perc", "gpu_cache_usage_perc"):
        assert samples[f"vllm:{name}"].value == 0
    assert samples["tetrad_prompt_tokens_total"].value == usage["prompt_tokens"]
    assert samples["tetrad_generated_tokens_total"].value == 5
    assert samples["tetrad_first_token_seconds_count"].value == 1


def test_sigterm_lets_running_requests_finish(model):
    with ScriptedServer(model) as server, server.connect() as idle:
        connection = server.send("/v1/chat/completions", {"messages": HI})
        wait_for(lambda: server.prompts)
        server.process.send_signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        server.say(answer("Finished."))
        assert server.receive(connection).json["choices"][0]["message"]["content"] == "Finished."
        assert server.process.wait(60) == 0


def test_a_second_signal_drops_them(model):
    with ScriptedServer(model) as server:
        server.say("more ", endless=True, pause=0.01)
        response = server.send("/v1/completions", {"prompt": "a", "max_tokens": 10**5, "stream": True}).getresponse()
        assert json.loads(response.readline()[len("data: ") :])["choices"]
        server.process.send_signal(signal.SIGINT)
        wait_for(lambda: server.logged("stopping"))
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
