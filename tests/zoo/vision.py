"""Image networks from torchvision and timm, with seeded weights."""

from pathlib import Path
from typing import Any
from unittest import mock

import timm
import torch
from torchvision import models, ops

from tests.zoo import Tensors
from tests.zoo.pytorch import calibrate, pictures, save, seeded


def classifier(
    folder: Path, model: torch.nn.Module, calibration_images: int = 8, **options: Any
) -> list[Tensors]:
    calibrate(model, pictures(calibration_images))
    samples = [{"image": pictures(rows)} for rows in (1, 5)]
    return save(folder, model, samples, ["logits"], **options)


def resnet18(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.resnet18))


def resnet18_batchnorm(folder: Path) -> list[Tensors]:
    """Keeps its BatchNormalization nodes, which an exporter otherwise folds."""
    return classifier(folder, seeded(models.resnet18), dynamo=False, do_constant_folding=False)


def resnet50(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.resnet50))


def mobilenet_v2(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.mobilenet_v2))


def efficientnet_b0(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.efficientnet_b0))


def mobilenet_v3(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.mobilenet_v3_large))


def convnext_tiny(folder: Path) -> list[Tensors]:
    # The default scale of 1e-6 would hide every block's work.
    return classifier(folder, seeded(models.convnext_tiny, layer_scale=0.5))


class Detections(torch.nn.Module):
    """One of torchvision's detectors, which take a list of images, for a batch of one."""

    def __init__(self, detector: torch.nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        (found,) = self.detector([image[0]])
        return found["boxes"], found["labels"], found["scores"]


def nms_by_class(
    boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor, overlap: float
) -> torch.Tensor:
    return ops.nms(boxes + 1000 * classes[:, None], scores, overlap)


def detector(folder: Path, model: torch.nn.Module, size: int) -> list[Tensors]:
    samples = [{"image": pictures(1, size, size).sigmoid()} for _ in range(2)]
    # batched_nms picks a method by the number of boxes, which the default exporter cannot follow.
    nms = ops.batched_nms if folder.name.endswith("_torchscript") else nms_by_class
    with mock.patch.object(ops.boxes, "batched_nms", nms):
        return save(folder, Detections(model).eval(), samples, ["boxes", "labels", "scores"])


def ssdlite(folder: Path) -> list[Tensors]:
    # Few and well-separated scores, so that rounding cannot change which boxes are kept.
    model = seeded(
        models.detection.ssdlite320_mobilenet_v3_large,
        weights_backbone=None,
        num_classes=5,
        detections_per_img=20,
    )
    calibrate(model, list(pictures(8, 320, 320).sigmoid()))
    return detector(folder, model, 320)


def faster_rcnn(folder: Path) -> list[Tensors]:
    model = seeded(
        models.detection.fasterrcnn_mobilenet_v3_large_320_fpn,
        weights_backbone=None,
        num_classes=5,
        box_detections_per_img=10,
    )
    calibrate(model, list(pictures(4, 320, 320).sigmoid()))
    return detector(folder, model, 320)


def swin(folder: Path) -> list[Tensors]:
    model = seeded(models.SwinTransformer, [4, 4], 32, [2, 2, 2], [2, 4, 8], [7, 7])
    return classifier(folder, model)


def densenet(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.DenseNet, block_config=(3, 4, 6, 4)))


def shufflenet(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.shufflenet_v2_x1_0))


def squeezenet(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.squeezenet1_1))


def regnet(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.regnet_y_400mf))


def googlenet(folder: Path) -> list[Tensors]:
    model = seeded(models.googlenet, aux_logits=False, transform_input=True, init_weights=True)
    return classifier(folder, model)


def mobilevit(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(timm.create_model, "mobilevit_xxs"))


def regnet_y_800mf(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(models.regnet_y_800mf))


def mobilenet_v4(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(timm.create_model, "mobilenetv4_conv_small"))


def ghostnet(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(timm.create_model, "ghostnet_100"))


def levit(folder: Path) -> list[Tensors]:
    # With the statistics of fewer, FP32 itself is 1e-3 from FP64 on some inputs.
    return classifier(folder, seeded(timm.create_model, "levit_128s"), calibration_images=32)


def hrnet(folder: Path) -> list[Tensors]:
    return classifier(folder, seeded(timm.create_model, "hrnet_w18_small"))


def lraspp(folder: Path) -> list[Tensors]:
    model = seeded(models.segmentation.lraspp_mobilenet_v3_large, weights_backbone=None)
    calibrate(model, pictures(8))
    return save(folder, model, [{"image": pictures(rows)} for rows in (1, 3)], ["masks"])


def segmenter(folder: Path, model: torch.nn.Module) -> list[Tensors]:
    calibrate(model, pictures(8, 96, 96))
    samples = [{"image": pictures(*shape)} for shape in ((1, 160, 208), (3, 96, 128))]
    return save(folder, model, samples, ["masks"])


def deeplab(folder: Path) -> list[Tensors]:
    build = models.segmentation.deeplabv3_mobilenet_v3_large
    return segmenter(folder, seeded(build, weights_backbone=None))


class UNet(torch.nn.Module):
    """One level of a U-Net, with `depth` more inside it."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.before = ops.Conv2dNormActivation(inputs, width, activation_layer=torch.nn.LeakyReLU)
        self.inner = torch.nn.Identity()
        if depth:
            self.inner = torch.nn.Sequential(
                torch.nn.MaxPool2d(2),
                UNet(width, 2 * width, depth - 1),
                torch.nn.ConvTranspose2d(2 * width, width, 2, stride=2),
            )
        self.after = ops.Conv2dNormActivation(2 * width, width, norm_layer=torch.nn.InstanceNorm2d)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skip = self.before(image)
        return self.after(torch.cat([skip, self.inner(skip)], 1))


def unet(folder: Path) -> list[Tensors]:
    return segmenter(folder, seeded(UNet, 3, 16, 3))
