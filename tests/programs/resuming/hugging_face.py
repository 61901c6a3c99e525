"""Hugging Face's Trainer, as the manual shows it. Its model is tiny, and its sentences are made up."""

import os

import moments
import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Moments(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        moments.step(state.global_step)


folder = os.environ["TURNWELL_CHECKPOINT_DIR"]
torch.manual_seed(0)
sentences = [{"input_ids": words, "labels": int(words[0] > 10)} for words in torch.randint(2, 20, (128, 6))]
size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
config = BertConfig(vocab_size=20, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **size)
model = BertForSequenceClassification(config)
arguments = TrainingArguments(
    output_dir=folder, max_steps=64, save_steps=4, save_total_limit=2, dataloader_num_workers=2, disable_tqdm=True
)
trainer = Trainer(model, arguments, train_dataset=sentences, callbacks=[Moments()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
moments.report(model.cpu())
