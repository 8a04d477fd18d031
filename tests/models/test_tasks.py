"""Boxes, masks and entities against Transformers' pipelines, Ultralytics and torchvision."""

import functools
import shutil
from pathlib import Path

import harness
import numpy as np
import onnxruntime
import pictures
import pytest
import torch
import transformers
from findings import TAGS, corners, read_masks
from huggingface_hub import InferenceClient, hf_hub_download
from PIL import Image
from tiny_models import write_model
from tiny_tokenizers import mixed_texts
from torchvision import models, transforms

from tests.zoo import pretrained, pytorch, vision

STRATEGIES = ["none", "simple", "first", "average", "max"]


@pytest.fixture(scope="module")
def ultralytics(tmp_path_factory):
    # It goes online, installs packages and writes its settings unless it is told not to.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_OFFLINE", "true")
        patch.setenv("YOLO_AUTOINSTALL", "false")
        patch.setenv("YOLO_CONFIG_DIR", str(tmp_path_factory.mktemp("settings")))
        import ultralytics

        ultralytics.settings.update(sync=False)
        yield ultralytics


@pytest.fixture(scope="module")
def street(ultralytics):
    """A bus and some people, of 810x1080 pixels."""
    return Image.open(Path(ultralytics.__file__).parent / "assets" / "bus.jpg")


def on_its_side(photo):
    return pictures.encode(photo.transpose(Image.ROTATE_90), "JPEG", 6, quality=95)


def ask(server, body, query=""):
    reply = server.post(f"/models/m{query}", body)
    assert reply.status == 200, reply.body
    return reply.json()


def check_objects(found, expected, pixels, score):
    """`expected` has a label, a score and corners for each, in the same order."""
    assert [each["label"] for each in found] == [label for label, _, _ in expected]
    for each, (_, its_score, its_corners) in zip(found, expected, strict=True):
        assert each["score"] == pytest.approx(its_score, abs=score)
        assert corners(each) == pytest.approx([int(value) for value in its_corners], abs=pixels)


# ---- Objects -------------------------------------------------------------------------------------


def test_detr(street, tmp_path):
    name, folder = "facebook/detr-resnet-50", tmp_path / "detr_torchscript"
    pipeline = transformers.pipeline("object-detection", name)
    folder.mkdir()
    for file in ["config.json", "preprocessor_config.json"]:
        shutil.copyfile(hf_hub_download(name, file), folder / file)
    samples = [
        {
            "pixel_values": pytorch.pictures(*shape),
            "pixel_mask": torch.ones(shape, dtype=torch.long),
        }
        for shape in ((1, 300, 417), (2, 256, 320))
    ]
    pretrained.transformer(folder, pipeline.model, samples, ["logits", "pred_boxes"])

    wide = street.crop((0, 380, 810, 790)).resize((1999, 1013))
    with harness.Server(folder, "--name=m") as server:
        for file in [on_its_side(street), pictures.encode(wide)]:
            expected = pipeline(pictures.upright(file), threshold=0.9)
            rows = [(each["label"], each["score"], corners(each)) for each in expected]
            assert {"bus", "person"} <= {label for label, _, _ in rows}
            check_objects(ask(server, file, "?threshold=0.9"), rows, pixels=1, score=1e-3)
        found = InferenceClient(f"{server.url}/models/m").object_detection(file, threshold=0.9)
        assert [each.label for each in found] == [each["label"] for each in expected]


def export_yolo(ultralytics, folder, design, photo, **options):
    """Seeded weights, with which some boxes score high."""
    torch.manual_seed(0)
    yolo = ultralytics.YOLO(f"{design}.yaml")
    network = yolo.model.eval()
    batch = torch.stack(
        [transforms.ToTensor()(photo.rotate(a).resize((320, 320))) for a in (0, 90)]
    )
    pytorch.calibrate(network, batch)
    for name, layer in network.model[-1].named_modules():
        if "cv3" in name and type(layer) is torch.nn.Conv2d and layer.bias is not None:
            torch.nn.init.normal_(layer.weight, std=0.25)
            torch.nn.init.constant_(layer.bias, -4.5)
    network.pt_path = str(folder / "m.pt")
    return yolo.export(format="onnx", imgsz=320, simplify=False, **options)


def find_gap(scores):
    """A threshold that 10 to 100 of the scores pass, and that none is close to."""
    best = np.sort(scores)[::-1][9:100]
    widest = np.diff(best).argmin()
    return float(best[widest : widest + 2].mean())


def distance(found, label, score, box):
    return (
        found["label"] != label,
        abs(found["score"] - score) > 1e-4,
        abs(corners(found) - box).max(),
    )


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ("yolov8n", {}),
        ("yolo11n", {"dynamic": True}),
        ("yolo11n", {"nms": True}),
        ("yolov10n", {}),
        ("yolo26n", {}),
        ("yolov8n-seg", {}),
        ("yolov8n-pose", {}),
    ],
    ids=str,
)
def test_yolo(ultralytics, street, tmp_path, design, options):
    path = export_yolo(ultralytics, tmp_path, design, street, **options)
    # It would run a dynamic export at 640, whatever size the file gives.
    reference = functools.partial(ultralytics.YOLO(path), imgsz=320, verbose=False)
    # OpenCV's resize is a level off at other scales, which a random network makes much of.
    tall = street.resize((213, 320))
    files = [on_its_side(tall), pictures.encode(tall.rotate(90, expand=True).resize((960, 639), 0))]
    with harness.Server(path, "--name=m") as server:
        for file in files:
            photo = pictures.upright(file)
            threshold = find_gap(reference(photo, conf=0.01)[0].boxes.conf.numpy())
            (result,) = reference(photo, conf=threshold)
            rows = [(result.names[int(r[5])], r[4], r[:4]) for r in result.boxes.data.numpy()]
            found = ask(server, file, f"?threshold={threshold}")
            assert len(found) == len(rows) >= 10
            # Two scores may be as close as the rounding errors, so their order is not compared.
            twins = [min((distance(each, *r), i) for i, each in enumerate(found))[1] for r in rows]
            assert len(set(twins)) == len(rows)
            check_objects([found[i] for i in twins], rows, pixels=1, score=1e-4)


def test_torchvision_detector(export, street):
    folder = export("ssdlite_torchscript")
    photo = street.resize((640, 960))
    tensor = transforms.ToTensor()(photo.resize((320, 320), Image.BILINEAR))
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    boxes, labels, scores = session.run(None, {"image": tensor[None].numpy()})
    rows = list(zip(map(str, labels), scores, boxes * [2, 3, 2, 3], strict=True))
    with harness.Server(folder, "--name=m", f"--set=image.scale={1 / 255}") as server:
        found = ask(server, pictures.encode(photo), "?threshold=0")
    assert len(rows) == 20
    check_objects(found, rows, pixels=1, score=1e-4)


# ---- Masks ---------------------------------------------------------------------------------------


def check_masks(masks, expected, share):
    """`share` of the pixels may differ, where two classes are as close as the rounding errors."""
    assert len(expected) > 3
    nothing = np.zeros_like(next(iter(expected.values())))
    differ = [masks.get(name, nothing) != expected.get(name, nothing) for name in masks | expected]
    assert np.any(differ, 0).mean() <= share


def test_segformer(street, tmp_path):
    folder = tmp_path / "segformer_torchscript"
    config = transformers.SegformerConfig(num_labels=150, initializer_range=0.1)
    model = pytorch.seeded(transformers.SegformerForSemanticSegmentation, config)
    pytorch.calibrate(model, pytorch.pictures(2, 128, 128))
    processor = transformers.SegformerImageProcessorPil(size=256)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    (folder / "model.safetensors").unlink()
    pretrained.transformer(
        folder, model, [{"pixel_values": pytorch.pictures(1, 256, 256)}], ["logits"]
    )
    pipeline = transformers.pipeline("image-segmentation", model, image_processor=processor)
    with harness.Server(folder, "--name=m") as server:
        for file in [on_its_side(street), pictures.encode(street.resize((50, 33)))]:
            expected = {
                e["label"]: np.asarray(e["mask"]) > 0 for e in pipeline(pictures.upright(file))
            }
            check_masks(read_masks(ask(server, file)), expected, 1e-4)
        segments = InferenceClient(f"{server.url}/models/m").image_segmentation(file)
        assert [(each.label, each.mask.size) for each in segments] == [
            (n, (50, 33)) for n in expected
        ]


def test_torchvision_segmenter(street, tmp_path):
    build = models.segmentation.lraspp_mobilenet_v3_large
    model = pytorch.seeded(build, weights_backbone=None)
    folder = tmp_path / "lraspp_torchscript"
    folder.mkdir()
    vision.segmenter(folder, model)
    prepare = models.segmentation.LRASPP_MobileNet_V3_Large_Weights.DEFAULT.transforms()
    with torch.no_grad():
        scores = model(prepare(street)[None])["out"]
    classes = torch.nn.functional.interpolate(scores, street.size[::-1], mode="bilinear").argmax(1)
    expected = {str(int(each)): (classes[0] == each).numpy() for each in classes.unique()}
    image = '{"preset": "imagenet", "size": 520, "crop": false}'
    flags = ["--name=m", "--set=task=image-segmentation", f"--set=image={image}"]
    with harness.Server(folder, *flags) as server:
        check_masks(read_masks(ask(server, pictures.encode(street))), expected, 1e-4)


# ---- Entities ------------------------------------------------------------------------------------

SENTENCES = [
    "My name is Wolfgang Schmidtbauer and I live in Berlin.",
    "😀 Zoë O'Brien-Nakamura (Ünïversity of São Paulo) met 李明 at McDonald's in New York, N.Y.",
    "Hugging Face Inc. is in DUMBO, near the Manhattan Bridge; Angela Merkel Barack Obama.",
    "nothing to see here",
    "",
]


def check_entities(server, pipeline, text, compares_words=True, **parameters):
    expected = pipeline(text, **parameters)
    found = ask(server, {"inputs": text, "parameters": parameters})
    scores = [[float(each.pop("score")) for each in side] for side in (found, expected)]
    for each in [] if compares_words else found + expected:
        del each["word"]
    assert found == expected
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    return found


def test_bert_ner():
    pipeline = transformers.pipeline("token-classification", "dslim/bert-base-NER")
    with harness.Server("hf://dslim/bert-base-NER", "--name=m") as server:
        for strategy in STRATEGIES:
            for text in SENTENCES + mixed_texts(10):
                for ignored in [["O"], [], ["PER", "I-LOC"]]:
                    parameters = {"aggregation_strategy": strategy, "ignore_labels": ignored}
                    check_entities(server, pipeline, text, **parameters)

        long = " ".join(SENTENCES[:3] * 15)
        found = check_entities(server, pipeline, long, aggregation_strategy="first", stride=128)
        assert found[-1]["end"] == len(long) - 1
        client = InferenceClient(f"{server.url}/models/m")
        entities = client.token_classification(long, aggregation_strategy="first")
        assert [each.word for each in entities] == [each["word"] for each in found]


@pytest.mark.parametrize(
    ("kind", "name"), [("roberta", "roberta-base"), ("xlm-roberta", "xlm-roberta-base")]
)
def test_other_tokenizers(tmp_path, kind, name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        f"FacebookAI/{name}", model_max_length=128
    )
    keys = {"vocab_size": len(tokenizer), "id2label": dict(enumerate(TAGS))}
    folder = write_model(tmp_path / "m", kind, "ForTokenClassification", num_labels=5, **keys)
    tokenizer.save_pretrained(folder)
    pipeline = transformers.pipeline("token-classification", str(folder))
    with harness.Server(folder) as server:
        for strategy in STRATEGIES:
            # With the rest, the pipeline decodes words twice, which loses spaces and accents.
            is_decoded_once = strategy in ("none", "simple")
            for text in SENTENCES:
                check_entities(
                    server, pipeline, text, is_decoded_once, aggregation_strategy=strategy
                )
