#!/usr/bin/env python3
"""Write a Q8_0 GGUF with Seed-OSS-36B's layer shapes, fewer layers and random weights, for timing engines."""

import argparse
from pathlib import Path

import gguf
import numpy as np

HIDDEN, INNER, HEADS, KV_HEADS, HEAD_SIZE, VOCABULARY = 5120, 27_648, 80, 8, 128, 155_136


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--layers", type=int, default=8)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(args.out, "seed_oss")
    writer.add_block_count(args.layers)
    writer.add_context_length(524_288)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e7)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("seed-coder")
    letters = [gguf.vocab.bytes_to_unicode()[byte] for byte in range(256)]
    writer.add_token_list([*letters, "ab", *(f"t{i}" for i in range(257, VOCABULARY))])
    writer.add_token_merges(["a b"])

    def add_matrix(name: str, rows: int, columns: int, gain: float = 1) -> None:
        blocks = np.frombuffer(bytearray(random.bytes(rows * columns // 32 * 34)), np.uint8).reshape(-1, 34)
        np.maximum(blocks, 129, out=blocks, where=blocks == 128)  # no quantiser writes -128
        blocks[:, :2] = np.array([gain / 74 / columns**0.5], np.float16).view(np.uint8)  # the codes' deviation is 74
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q8_0)

    def add_norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(HIDDEN, np.float32))

    add_matrix("token_embd", VOCABULARY, HIDDEN, HIDDEN**0.5)
    for layer in range(args.layers):
        add_norm(f"blk.{layer}.attn_norm")
        for name, heads in (("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
            add_matrix(f"blk.{layer}.attn_{name}", heads * HEAD_SIZE, HIDDEN)
            writer.add_tensor(f"blk.{layer}.attn_{name}.bias", np.zeros(heads * HEAD_SIZE, np.float32))
        add_matrix(f"blk.{layer}.attn_output", HIDDEN, HEADS * HEAD_SIZE)
        add_norm(f"blk.{layer}.post_attention_norm")
        add_matrix(f"blk.{layer}.ffn_gate", INNER, HIDDEN)
        add_matrix(f"blk.{layer}.ffn_up", INNER, HIDDEN)
        add_matrix(f"blk.{layer}.ffn_down", HIDDEN, INNER)
    add_norm("output_norm")
    add_matrix("output", VOCABULARY, HIDDEN, 3)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
