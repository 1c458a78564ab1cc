"""This example trains a small PyTorch transformer on iclab's prompts.

It then scores that model beside iclab's own gpt and the Bayes floor.

It needs PyTorch, which iclab does not install, and the extra `train`.
"""

import itertools
import math

import torch
from torch import nn

import iclab

STEPS = 600
BATCH_SIZE = 64
experiment = iclab.Experiment(
    dim=2, context_length=8, n_prompts=math.inf, n_tasks=math.inf
)


class Transformer(nn.Module):
    """This network reads each example as (x, y, 0), and the query as (x, 0, 1)."""

    def __init__(self, dim: int, width: int = 32) -> None:
        super().__init__()
        self.embedding = nn.Linear(dim + 2, width)
        self.readout = nn.Linear(width, 1)
        layer = nn.TransformerEncoderLayer(
            width, 2, 4 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(
        self, x: torch.Tensor, y: torch.Tensor, x_query: torch.Tensor
    ) -> torch.Tensor:
        """Return the predicted label of each prompt's query."""
        labels = y[:, :, None]
        examples = torch.cat([x, labels, torch.zeros_like(labels)], dim=2)
        zero = torch.zeros(len(x), 1)
        query = torch.cat([x_query, zero, zero + 1], dim=1)
        tokens = torch.cat([examples, query[:, None]], dim=1)
        outputs = self.readout(self.layers(self.embedding(tokens)))
        return outputs[:, -1, 0]


torch.manual_seed(0)
network = Transformer(experiment.dim)
optimizer = torch.optim.AdamW(network.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=STEPS)
batches = iclab.prompt_batches(experiment.train, BATCH_SIZE, seed=0)
for batch in itertools.islice(batches, STEPS):
    x, y, x_query, y_query = map(torch.from_numpy, batch[:4])
    optimizer.zero_grad()
    nn.functional.mse_loss(network(x, y, x_query), y_query).backward()
    optimizer.step()
    schedule.step()

gpt = iclab.train(experiment, "gpt", width=32, layers=2, steps=STEPS).models[0]
predictors = {"PyTorch": network, "gpt": gpt, "Bayes floor": "bayes-ridge"}
for name, predictor in predictors.items():
    result = iclab.evaluate(experiment, predictor)
    print(f"{name:<12} {result.icl_error:.4f} ± {result.icl_stderr:.4f}")
