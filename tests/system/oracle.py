"""What Hugging Face transformers computes in float32."""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, Mxfp4Config


def load(folder):
    packed = getattr(AutoConfig.from_pretrained(folder), "quantization_config", None)
    options = {"quantization_config": Mxfp4Config(dequantize=True)} if packed else {}
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **options
    )
    assert not report["missing_keys"], report
    return model.float().eval()


def logits(model, tokens, prefill):
    """Row k holds the logits after token prefill - 1 + k."""
    with torch.no_grad():
        return model(torch.tensor([tokens]), logits_to_keep=len(tokens) - prefill + 1).logits[0].numpy()


def greedy(model, tokens, count, **options):
    prompt = torch.tensor([tokens])
    result = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=count, do_sample=False, **options
    )
    return result[0, len(tokens) :].tolist()


def log_softmax(rows):
    return torch.from_numpy(rows).double().log_softmax(-1).numpy()


def divergence(expected, actual):
    """The KL divergence of each row."""
    p, q = log_softmax(expected), log_softmax(actual)
    return (np.exp(p) * (p - q)).sum(-1)
