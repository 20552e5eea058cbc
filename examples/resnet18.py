"""ResNet-18, from Hugging Face to top-5 labels.

    pip install 'axfuse[torch]' huggingface_hub safetensors
    python examples/resnet18.py photos/ dog.jpg

It calibrates on the photos in the folder, writes resnet18.axm, and labels the last photo.
"""

import argparse

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from axfuse import compiler
from axfuse.runtime import op


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride != 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = nn.Sequential(Block(64, 64, 1), Block(64, 64, 1))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128, 1))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256, 1))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512, 1))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(512, 1000)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.maxpool(self.bn1(self.conv1(images)).relu())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.pool(x).flatten(1))


def pretrained_resnet18() -> nn.Module:
    """The network with its ImageNet weights, which are downloaded once (47 MB)."""
    network = ResNet18()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile ResNet-18 and label a photo.")
    parser.add_argument("calibration", help="a folder with some tens of typical photos")
    parser.add_argument("photo", help="the photo to label")
    arguments = parser.parse_args()

    prepare = op.seq(
        op.color_convert("RGB"),
        op.resize(size=256),
        op.center_crop(224),
        op.to_tensor(),
        op.normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    )
    path = compiler.build(
        pretrained_resnet18(), "resnet18.axm", calibration=arguments.calibration, preprocess=prepare
    )
    classifier = op.seq(
        prepare,
        op.load(path),
        op.softmax(),
        op.top_k(5),
        op.ax_classification(class_id_type=op.ImagenetClasses),
    ).optimized()
    for found in classifier(arguments.photo):
        print(f"{found.score:6.1%}  {found.class_id.name}")


if __name__ == "__main__":
    main()
