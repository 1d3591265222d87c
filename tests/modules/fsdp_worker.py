"""One of two FSDP2 ranks: a model patched and then sharded trains as the stock model does."""

import os
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
from models import IDS, pair, small
from support import DEVICE, rand
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate

import ffn_tutorial as ft
from ffn_tutorial._hooks.launches import launched_kernels


def shard(model, mesh):
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    return model


def train(model, ids):
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(3):
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    rank = int(sys.argv[1])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
    mesh = DeviceMesh.from_group(dist.group.WORLD, DEVICE.type)
    warnings.filterwarnings("error", ".*running unfused")
    torch.manual_seed(0)
    assert "patch first" in ft.patch(shard(small(), mesh)).reason

    original, patched = (shard(model, mesh) for model in pair())
    ids = IDS[rank : rank + 1]
    with launched_kernels() as kernels:
        losses = train(patched, ids)
    assert any("gated" in kernel for kernel in kernels)
    assert losses == pytest.approx(train(original, ids), rel=1e-4) and losses[-1] < losses[0]

    assert ft.unpatch(patched)
    with launched_kernels() as kernels:
        assert train(patched, ids) == pytest.approx(train(original, ids), rel=1e-4)
    assert kernels == []

    norms, x = [model.model.norm for model in pair()], rand(3, 32)
    expected = norms[0](x)
    weight, x = (DTensor.from_local(t, mesh, [Replicate()]) for t in (norms[1].weight.detach(), x))
    norms[1].weight = torch.nn.Parameter(weight)
    with pytest.warns(UserWarning, match="running unfused.*DTensor"):
        torch.testing.assert_close(norms[1](x).to_local(), expected)
    dist.barrier()
    dist.destroy_process_group()
