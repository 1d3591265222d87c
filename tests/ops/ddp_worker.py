"""One of two DistributedDataParallel ranks: its gradients must be those of the whole batch."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from support import DEVICE, rand

import ffn_tutorial as ft

if __name__ == "__main__":
    rank = int(sys.argv[1])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = torch.nn.Sequential(ft.nn.GatedFFN(16, 24), ft.nn.RMSNorm(16)).to(DEVICE)
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model))
    for _ in range(2):  # DDP complains at the second step about a gradient missing from the first
        x, target = rand(2, 5, 16), rand(2, 5, 16)
        model.zero_grad()
        shared.zero_grad()
        (model(x) * target).mean().backward()
        (shared(x[rank]) * target[rank]).mean().backward()
        for ours, whole in zip(shared.parameters(), model.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, whole.grad)
    dist.barrier()
    dist.destroy_process_group()
