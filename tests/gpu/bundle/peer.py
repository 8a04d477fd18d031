"""peer.py DEVICE CASES: times eager PyTorch, and prints a line of JSON for each case."""

import functools
import json
import statistics
import sys
import time


@functools.cache
def build(name):
    if name == "resnet50":
        import torchvision

        return torchvision.models.resnet50().eval()
    import transformers

    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return transformers.BertModel(config, add_pooling_layer=False).eval()


def median_ms(call):
    for _ in range(3):
        call()
    times, end = [], time.perf_counter() + 0.4
    while (start := time.perf_counter()) < end or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def measure(device, name, precision, batch):
    import torch

    if device != "cpu" and not torch.cuda.is_available():
        raise ImportError("PyTorch sees no GPU")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision, torch.float32)
    if name == "resnet50":
        inputs = [torch.randn(batch, 3, 224, 224)]
        layouts = [torch.contiguous_format, torch.channels_last]
    else:
        inputs = [torch.full((batch, 128), value) for value in (0, 1, 0)]  # ids, mask and types
        layouts = [torch.contiguous_format]

    def timings(layout):
        model = build(name).to(device, dtype, memory_format=layout)

        def forward(tensors):
            if name == "resnet50":
                return model(tensors[0].to(dtype, memory_format=layout))
            return model(*tensors).last_hidden_state

        resident = [each.to(device) for each in inputs]
        with torch.inference_mode():
            return (
                median_ms(lambda: forward([each.to(device) for each in inputs]).float().cpu()),
                median_ms(lambda: forward(resident).flatten()[0].item()),
            )

    # PyTorch gets whichever layout is faster.
    whole, resident = map(min, zip(*map(timings, layouts), strict=True))
    return {"pytorch": torch.__version__, "pytorch_ms": whole, "pytorch_resident_ms": resident}


if __name__ == "__main__":
    for case in json.loads(sys.argv[2]):
        try:
            line = measure(sys.argv[1], *case)
        except ImportError as error:
            line = {"lacks": str(error)}
        print(json.dumps(line), flush=True)
