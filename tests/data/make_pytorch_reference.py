"""Writes pytorch_reference.safetensors, which tests/nn/pytorch_test.cpp compares with. It needs torch_geometric too."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch_geometric.nn import GCNConv


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.volume = nn.Sequential(
            nn.Conv3d(2, 4, (1, 2, 3), padding=(0, 1, 1), bias=False),
            nn.BatchNorm3d(4),
            nn.ReLU(),
            nn.ConvTranspose3d(4, 2, 2, stride=2, output_padding=(1, 0, 0), groups=2),
        )
        self.image = nn.Sequential(nn.Conv2d(10, 4, 3, stride=2), nn.GroupNorm(2, 4), nn.SiLU())
        self.signal = nn.Sequential(
            nn.Conv1d(4, 3, 2, dilation=2, bias=False), nn.BatchNorm1d(3, momentum=None), nn.GELU(), nn.Flatten()
        )
        self.words = nn.Embedding(5, 12, padding_idx=1)
        self.graph = GCNConv(12, 6)
        self.heads = nn.ModuleList([nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 2)) for _ in range(2)])

    def forward(self, x, words, edges):
        h = self.signal(self.image(self.volume(x).flatten(1, 2)).flatten(2)) + self.words(words).sum(1)
        h = self.graph(h, edges)
        return self.heads[0](h) * self.heads[1](h).tanh()


class SequenceNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.volume = nn.Sequential(
            nn.Upsample(scale_factor=(1, 1.5, 2), mode="trilinear"),
            nn.InstanceNorm3d(2, affine=True, track_running_stats=True),
            nn.Upsample(size=(1, 2, 2)),
            nn.RMSNorm((2, 2)),
        )
        self.lstm = nn.LSTM(2, 2, num_layers=2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(4, 3)
        self.own = nn.MultiheadAttention(4, 2, batch_first=True)
        self.cross = nn.MultiheadAttention(4, 1, bias=False, kdim=3, vdim=3)

    def forward(self, x):
        h, (_, cell) = self.lstm(self.volume(x).flatten(2).mT)
        h = self.own(h, h, h, attn_mask=torch.ones(4, 4).triu(1).bool())[0].transpose(0, 1)
        memory, _ = self.gru(h, cell[:3, :, :1].permute(2, 1, 0))
        return self.cross(h, memory, memory, key_padding_mask=torch.arange(4) > torch.arange(3)[:, None])[0]


def grouped(net):
    parameters = list(net.parameters())
    return [{"params": parameters[:5]}, {"params": parameters[5:], "lr": 0.02, "weight_decay": 0.3}]


OPTIMIZERS = {
    "sgd": lambda net: torch.optim.SGD(net.parameters(), 0.05),
    "momentum": lambda net: torch.optim.SGD(net.parameters(), 0.05, momentum=0.9, dampening=0.1, weight_decay=0.01),
    "nesterov": lambda net: torch.optim.SGD(net.parameters(), 0.05, momentum=0.8, nesterov=True),
    "adam": lambda net: torch.optim.Adam(net.parameters(), 0.01, weight_decay=0.01),
    "amsgrad": lambda net: torch.optim.Adam(net.parameters(), 0.01, betas=(0.5, 0.6), amsgrad=True),
    "rmsprop": lambda net: torch.optim.RMSprop(net.parameters(), 0.01, weight_decay=0.01),
    "centered": lambda net: torch.optim.RMSprop(net.parameters(), 0.01, 0.9, 0.01, momentum=0.5, centered=True),
    "adagrad": lambda net: torch.optim.Adagrad(net.parameters(), 0.05, 0.1, 0.01, initial_accumulator_value=0.1),
    "adamw": lambda net: torch.optim.AdamW(grouped(net), 0.01),
}


def main():
    torch.manual_seed(0)
    net = Net().double()
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    inputs = (
        torch.randn(3, 2, 2, 3, 3, dtype=torch.float64),
        torch.tensor([[0, 1], [4, 4], [1, 2]]),
        torch.tensor([[0, 1, 1, 2], [1, 0, 2, 0]]),
    )
    saved = dict(zip(["x", "words", "edges"], inputs))

    def keep(prefix, tensors):
        saved.update({f"{prefix}.{name}": tensor.detach().clone() for name, tensor in tensors})

    start = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    keep("start", start.items())
    saved["output"] = net(*inputs)
    saved["output"].square().sum().backward()
    keep("grad", ((name, parameter.grad) for name, parameter in net.named_parameters()))
    saved["eval_output"] = net.eval()(*inputs)

    for name, make in OPTIMIZERS.items():
        net.train().load_state_dict(start)
        optimizer = make(net)
        for step in range(10):
            if step == 5:
                optimizer.param_groups[0]["lr"] *= 0.5
            optimizer.zero_grad()
            (net(*inputs) - 1).square().mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 2.0)
            optimizer.step()
        keep(name, net.state_dict().items())

    net = SequenceNet().double()
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    keep("sequence.start", net.state_dict().items())
    saved["sequence.output"] = net(inputs[0])
    saved["sequence.output"].square().sum().backward()
    keep("sequence.grad", ((name, parameter.grad) for name, parameter in net.named_parameters()))
    saved["sequence.eval_output"] = net.eval()(inputs[0])

    path = Path(__file__).with_name("pytorch_reference.safetensors")
    save_file({name: tensor.detach().contiguous() for name, tensor in saved.items()}, path)


main()
