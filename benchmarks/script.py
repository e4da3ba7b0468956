"""What a competent user would write in place of fewlabel: a frozen DINOv2 and logistic regression.

As a command, it computes the features of the files that a text file lists. The regression's time
is negligible beside that.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

BACKBONE = "vit_small_patch14_dinov2.lvd142m"


def load_network():
    return timm.create_model(BACKBONE, pretrained=True, img_size=224).eval()


@torch.inference_mode()
def embed(network, files, *, tuned=False):
    """Compute class tokens. `tuned` takes the precision, attention and batch that are fastest."""
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    bfloat16, batch = tuned and torch.cpu._is_avx512_bf16_supported(), 16 if tuned else 8
    for block in network.blocks:
        block.attn.fused_attn = not bfloat16
    features = []
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        for start in range(0, len(files), batch):
            images = (Image.open(file).convert("RGB") for file in files[start : start + batch])
            pixels = torch.from_numpy(
                np.stack([x.resize((224, 224), Image.BICUBIC) for x in images])
            )
            features.append(network(((pixels / 255 - mean) / std).permute(0, 3, 1, 2)).float())
    return torch.cat(features)


if __name__ == "__main__":
    embed(load_network(), Path(sys.argv[1]).read_text().splitlines(), tuned="--tuned" in sys.argv)
