"""This example trains a small PyTorch transformer on iclab's prompts.

It then scores that model beside iclab's own gpt and the Bayes floor.

It needs PyTorch, which iclab does not install, and the extra `train`.
"""

import math

import numpy as np
import torch
from torch import nn

import iclab

STEPS = 600
experiment = iclab.Experiment(
    dim=2, context_length=8, n_prompts=math.inf, n_tasks=math.inf
)


class Transformer(nn.Module):
    """Reads the tokens (x, y, 0), and the query as (x, 0, 1)."""

    def __init__(self, dim: int, width: int = 32) -> None:
        super().__init__()
        self.embedding, self.readout = nn.Linear(dim + 2, width), nn.Linear(width, 1)
        layer = nn.TransformerEncoderLayer(
            width, 2, 4 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(
        self, x: torch.Tensor, y: torch.Tensor, x_query: torch.Tensor
    ) -> torch.Tensor:
        context = nn.functional.pad(torch.cat([x, y[..., None]], dim=2), (0, 1))
        query = nn.functional.pad(nn.functional.pad(x_query, (0, 1)), (0, 1), value=1)
        return self.readout(
            self.layers(self.embedding(torch.cat([context, query[:, None]], dim=1)))
        )[:, -1, 0]


torch.manual_seed(0)
network = Transformer(experiment.dim)
optimizer = torch.optim.AdamW(network.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=STEPS)
for _, batch in zip(
    range(STEPS), iclab.prompt_batches(experiment.train, 64, seed=0), strict=False
):
    x, y, x_query, y_query = map(torch.from_numpy, batch[:4])
    optimizer.zero_grad()
    nn.functional.mse_loss(network(x, y, x_query), y_query).backward()
    optimizer.step()
    schedule.step()


@torch.no_grad()
def pytorch(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
    """A predictor is any function with this signature."""
    return network.eval()(
        *(torch.tensor(part, dtype=torch.float32) for part in (x, y, x_query))
    ).numpy()


gpt = iclab.train(experiment, "gpt", width=32, layers=2, steps=STEPS).models[0]
for name, predictor in {
    "PyTorch": pytorch,
    "gpt": gpt,
    "Bayes floor": "bayes-ridge",
}.items():
    result = iclab.evaluate(experiment, predictor)
    print(f"{name:<12} {result.icl_error:.4f} ± {result.icl_stderr:.4f}")
