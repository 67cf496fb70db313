"""Conversations find their prefixes, on two replicas of the packaged program with random weights."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from apis import APIS, Responses, Triton
from fleet import Trial, replica_of, servers

PAGE_TOKENS = 32


@pytest.fixture(scope="module")
def trial(model):
    with Trial(model, "--max-tokens", 8, "--context", 8192) as trial:
        yield trial


def words(seed):
    return " ".join(random.Random(seed).choices(["tide", "harbour", "wind", "sail", "rope", "fog", "gull"], k=60))


def test_later_turns_hit_the_cache(trial):
    client = trial.client()

    def converse(number):
        """Each turn's replica, and whether the turn found the whole of the prompt before it."""
        messages, turns, last_prompt = [{"role": "system", "content": "Be brief."}], [], 0
        for turn in range(5):
            messages.append({"role": "user", "content": words(f"{number} {turn}")})
            raw = client.chat.completions.with_raw_response.create(model="tiny", messages=messages)
            reply = raw.parse()
            # More than a page, so neither the system text nor an older turn can make up for a miss.
            assert reply.usage.prompt_tokens > last_prompt + 2 * PAGE_TOKENS
            turns.append((replica_of(raw), reply.usage.prompt_tokens_details.cached_tokens > last_prompt - PAGE_TOKENS))
            last_prompt = reply.usage.prompt_tokens
            messages.append({"role": "assistant", "content": reply.choices[0].message.content or ""})
        return turns

    with ThreadPoolExecutor(6) as pool:
        conversations = list(pool.map(converse, range(24)))
    hits = [hit for turns in conversations for _, hit in turns[1:]]
    print(f"{sum(hits)} of {len(hits)} later turns hit the cache")
    assert sum(hits) >= 0.9 * len(hits)
    assert {turns[0][0] for turns in conversations} == set(servers())


@pytest.mark.parametrize("api", APIS, ids=repr)
def test_a_conversation_stays_on_its_replica(trial, api):
    homes = set()
    for number in range(24):
        messages, replicas = [], set()
        for turn in range(2):
            messages.append({"role": "user", "content": f"{api} {number} {turn}"})
            given = json.dumps(messages) if isinstance(api, Triton) else messages
            fields = {"input" if isinstance(api, Responses) else "messages": given, "max_tokens": 1}
            replicas.add(replica_of(api.request(trial, **fields)))
            messages.append({"role": "assistant", "content": "Yes."})
        assert len(replicas) == 1
        homes |= replicas
    assert len(homes) == 2
