"""The methods as their papers print them, in plain torch: peers to time, and references to test."""

import torch


def squash(s):
    square = s.square().sum(-1, keepdim=True)
    return square / (1 + square) * s / (square + 1e-9).sqrt()


def capsnet_forward(net, x, rounds=3):
    """Dynamic routing as in Sabour et al. (2017), with the weights of a `nets.Net`."""
    for layer in net.dense:
        x = torch.relu(layer(x))
    if net.matrices.numel():
        u = squash(x.view(len(x), 64, 8))
        predictions = torch.einsum("bia,ijak->bijk", u, net.matrices.expand(64, -1, -1, -1))
        logits = torch.zeros(predictions.shape[:3], device=x.device)
        for round_ in range(rounds):
            v = squash((logits.softmax(2)[..., None] * predictions).sum(1))
            if round_ < rounds - 1:
                logits = logits + (predictions * v[:, None]).sum(3)
        x = v.flatten(1)
    return net.readout(x)[:, 0]
