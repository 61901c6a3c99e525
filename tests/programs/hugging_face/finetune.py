"""An ordinary Trainer script, which knows nothing of Turnwell. Its model is tiny, and its sentences are made up."""

import torch
from transformers import BertConfig, BertForSequenceClassification, HfArgumentParser, Trainer, TrainingArguments


def sentences(count, seed):
    words = torch.randint(2, 20, (count, 6), generator=torch.Generator().manual_seed(seed))
    return [{"input_ids": each, "labels": int(each[0] > 10)} for each in words]


[arguments] = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
torch.manual_seed(0)
size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
model = BertForSequenceClassification(BertConfig(vocab_size=20, **size))
Trainer(model, arguments, train_dataset=sentences(256, 0), eval_dataset=sentences(64, 1)).train()
