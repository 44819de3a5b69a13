#!/usr/bin/env python3
"""Runs ExecuTorch's own Ethos-U export on MobileNetV2 and on a transformer block.

ExecuTorch calls whichever `ethosu.vela` is installed: Vela, or the shim that runs Carina. Each
export leaves FOLDER/NETWORK-NPU/ with the TOSA file, the compiler's output and the .pte program.
`tosa_compare.py --exported FOLDER/*/out.tosa` then judges the streams.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

Network = tuple[nn.Module, tuple[int, ...]]


def mobilenet_v2() -> Network:
    """Random weights, with batch statistics measured so that no layer's output dies away."""
    shape = (1, 3, 224, 224)
    model = torchvision.models.mobilenet_v2()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(2, *shape[1:]))
    return model.eval(), shape


class TransformerBlock(nn.Module):
    """Self-attention and a GELU perceptron, each normalised first and with a residual."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.merge = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, tokens, width = x.shape
        normal = self.attention_norm(x)
        query, key, value = (
            project(normal).view(batch, tokens, self.heads, -1).transpose(1, 2)
            for project in self.projections
        )
        scores = query @ key.transpose(2, 3) * (width // self.heads) ** -0.5
        mixed = (scores.softmax(-1) @ value).transpose(1, 2).reshape(batch, tokens, width)
        x = x + self.merge(mixed)
        return x + self.perceptron(x)


def transformer() -> Network:
    return TransformerBlock(width=64, heads=4).eval(), (1, 32, 64)


NETWORKS: dict[str, Callable[[], Network]] = {
    "mobilenet_v2": mobilenet_v2,
    "transformer": transformer,
}


def export(network: Network, accelerator: str, folder: Path) -> None:
    """The steps of ExecuTorch's Ethos-U tutorial."""
    model, shape = network
    example = (torch.randn(shape),)
    folder.mkdir(parents=True, exist_ok=True)
    spec = EthosUCompileSpec(accelerator).dump_intermediate_artifacts_to(str(folder))
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    observed = prepare_pt2e(
        torch.export.export(model, example).module(check_guards=False), quantizer
    )
    observed(*example)
    edge = to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(observed), example),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    nodes = edge.exported_program().graph.nodes
    calls = [str(node.target.__name__) for node in nodes if node.op == "call_function"]
    print(f"{folder.name}: the program calls", ", ".join(calls))
    (folder / "model.pte").write_bytes(edge.to_executorch().buffer)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--accelerators", nargs="+", default=["ethos-u55-128", "ethos-u85-256"])
    arguments = parser.parse_args()
    for name in arguments.networks:
        for accelerator in arguments.accelerators:
            torch.manual_seed(0)
            export(NETWORKS[name](), accelerator, arguments.folder / f"{name}-{accelerator}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
