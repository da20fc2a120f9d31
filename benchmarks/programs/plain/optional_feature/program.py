import torch

OPTIONS = {"functions": ["shift"]}


def calls(module):
    x = torch.randn(8)
    return {"shift": lambda: module.shift(x)}
