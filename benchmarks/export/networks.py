"""Common architectures that torchvision, timm and transformers don't have."""

from itertools import pairwise

import torch
from torch import nn


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class UNet(nn.Module):
    """It goes up by a transposed convolution, then bilinearly, then by the nearest pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(self._block(*x) for x in pairwise((3, 16, 32, 64, 64)))
        self.enlarge = nn.ModuleList(
            [
                nn.ConvTranspose2d(64, 64, 2, stride=2),
                nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
                nn.Upsample(scale_factor=2),
            ]
        )
        self.up = nn.ModuleList(self._block(*x) for x in ((128, 32), (64, 16), (32, 16)))
        self.head = nn.Conv2d(16, 4, 1)

    @staticmethod
    def _block(inputs: int, outputs: int) -> nn.Module:
        block = nn.Sequential()
        for channels in (inputs, outputs):
            block += nn.Sequential(
                nn.Conv2d(channels, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
            )
        return block

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([skips.pop(), enlarge(x)], 1))
        return self.head(x)


def style_transfer() -> nn.Module:
    """InstanceNorm and reflected borders, after Johnson et al. (2016)."""

    def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
        return [
            nn.ReflectionPad2d(kernel // 2),
            nn.Conv2d(inputs, outputs, kernel, stride),
            nn.InstanceNorm2d(outputs, affine=True),
            nn.ReLU(),
        ]

    return nn.Sequential(
        *conv(3, 16, 9),
        *conv(16, 32, stride=2),
        *conv(32, 64, stride=2),
        *(Residual(*conv(64, 64), *conv(64, 64)[:-1]) for _ in range(3)),
        nn.Upsample(scale_factor=2),
        *conv(64, 32),
        nn.Upsample(scale_factor=2),
        *conv(32, 16),
        *conv(16, 3, 9)[:2],
        nn.Tanh(),
    )


class SuperResolution(nn.Module):
    """Space to depth, repeated borders, pixel shuffle, and a bicubic path around it all."""

    def __init__(self) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int) -> nn.Module:
            return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="replicate")

        self.detail = nn.Sequential(
            nn.PixelUnshuffle(2),
            conv(12, 48),
            *(Residual(conv(48, 48), nn.PReLU(48), conv(48, 48)) for _ in range(3)),
            nn.PixelShuffle(2),
            conv(12, 27),
            nn.PixelShuffle(3),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.detail(x) + nn.functional.interpolate(x, scale_factor=3, mode="bicubic")


class TemporalConv(nn.Module):
    """Dilated 1-D convolutions, pooled to a mean and a deviation, as speaker models have."""

    def __init__(self) -> None:
        super().__init__()
        self.frames = nn.Sequential(nn.Conv1d(40, 96, 5, padding=2), nn.ReLU(), nn.MaxPool1d(2))
        for dilation in (1, 2, 4):
            conv = nn.Conv1d(96, 96, 3, padding=dilation, dilation=dilation, groups=4)
            self.frames.append(Residual(conv, nn.ReLU(), nn.BatchNorm1d(96), nn.Conv1d(96, 96, 1)))
        self.embed = nn.Linear(192, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.frames(x)
        return nn.functional.normalize(self.embed(torch.cat([x.mean(2), x.std(2)], 1)))
