# SPDX-License-Identifier: Apache-2.0
"""A small language model under Hugging Face's Trainer, with its default settings."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class SaysWhenWarm(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 3:
            print("warm", flush=True)


with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=2048, n_head=16, vocab_size=60_000))
tokens = torch.zeros(512, dtype=torch.long)
arguments = TrainingArguments(
    sys.argv[1], max_steps=10**6, save_strategy="no", disable_tqdm=True, report_to=[]
)
trainer = Trainer(
    model,
    arguments,
    train_dataset=[{"input_ids": tokens, "labels": tokens}] * 100_000,
    callbacks=[SaysWhenWarm()],
)
trainer.train()
