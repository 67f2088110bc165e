"""Regenerates the drawn pictures in tests/fixtures/vision, and what `transformers` says of them with SmolVLM.

usage: vision.py MODELS

MODELS is the folder that real.py prepares. Needs torch, torchvision, transformers and pillow.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from PIL import Image, ImageDraw, ImageFont

FOLDER = Path(__file__).parent.parent / "fixtures/vision"
PICTURES = FOLDER / "pictures"
QUESTIONS = {
    "word.png": "What word is written in this image?",
    "circle.jpg": "What color is the circle?",
    "tall.png": "What color is the triangle?",
}


def draw() -> None:
    PICTURES.mkdir(parents=True, exist_ok=True)
    word, circle, tall = (Image.new("RGB", size, "white") for size in [(512, 512), (640, 480), (300, 900)])
    ImageDraw.Draw(word).text((256, 256), "HOUSE", "black", ImageFont.load_default(130), "mm", stroke_width=2)
    word.save(PICTURES / "word.png", optimize=True)
    ImageDraw.Draw(circle).circle((320, 240), 160, (220, 20, 20))
    circle.save(PICTURES / "circle.jpg", quality=90, optimize=True)
    pen = ImageDraw.Draw(tall)
    pen.rectangle((50, 60, 250, 260), (20, 40, 220))
    pen.circle((150, 450), 100, (250, 210, 0))
    pen.polygon([(150, 630), (40, 840), (260, 840)], (20, 160, 40))
    tall.save(PICTURES / "tall.png", optimize=True)


def load_processor(folder: Path, backend: str = "pil") -> transformers.ProcessorMixin:
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor = transformers.AutoImageProcessor.from_pretrained(folder, backend=backend)
    assert type(processor.image_processor).__name__.endswith("Pil") == (backend == "pil")
    return processor


def chat(processor: transformers.ProcessorMixin, pictures: list[str], text: str) -> str:
    """One message from the user: the pictures, and then the text."""
    content = [*({"type": "image"} for _ in pictures), {"type": "text", "text": text}]
    return processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)


def inputs(processor: transformers.ProcessorMixin, pictures: list[str], text: str) -> transformers.BatchFeature:
    images = [Image.open(PICTURES / name).convert("RGB") for name in pictures]
    prompt = chat(processor, pictures, text)
    return processor(text=[prompt], images=[images], add_special_tokens=False, return_tensors="pt")


def greedy(model: torch.nn.Module, given: transformers.BatchFeature, steps: int, **options: object) -> torch.Tensor:
    """The log-probabilities at each step."""
    reply = model.generate(
        **given, max_new_tokens=steps, do_sample=False, output_logits=True, return_dict_in_generate=True, **options
    )
    return torch.cat(reply.logits).log_softmax(1)


def best(logprobs: torch.Tensor, count: int) -> list[list]:
    values, ids = logprobs.topk(count)
    return [[id, round(value, 4)] for id, value in zip(ids.tolist(), values.tolist(), strict=True)]


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def main(folder: Path) -> None:
    draw()
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    pillow, torchvision, cases = load_processor(folder), load_processor(folder, "torchvision"), []
    for picture, question in QUESTIONS.items():
        given = inputs(pillow, [picture], question)
        steps = greedy(model, given, 24)
        cases.append(
            {
                "picture": picture,
                "question": question,
                "prompt_tokens": given["input_ids"].shape[1],
                "top": best(steps[0], 10),
                "answer": pillow.decode(steps.argmax(1), skip_special_tokens=True),
            }
        )
        write_json(FOLDER / "smolvlm.json", {"cases": cases})
    for case in cases:
        (other,) = greedy(model, inputs(torchvision, [case["picture"]], case["question"]), 1)
        case["torchvision_differs_by"] = round(max(abs(other[id].item() - value) for id, value in case["top"]), 4)
    write_json(FOLDER / "smolvlm.json", {"cases": cases})


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(Path(sys.argv[1]) / "smolvlm")
