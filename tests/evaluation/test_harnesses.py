"""lm-eval's `local-completions` against its `hf` backend, on tasks made of the project's own licence."""

import itertools
import json
import os
from pathlib import Path

import litellm
import lm_eval
import pytest
from lm_eval.tasks import TaskManager
from programs import ROOT, serving

PROGRAM, MODELS = os.environ["KEEL_TEST_PROGRAM"], Path(os.environ["KEEL_TEST_MODELS"])
MODEL = MODELS / "smollm2"
TASKS = {
    "choice": {
        "output_type": "multiple_choice",
        "doc_to_text": "start",
        "doc_to_choice": "endings",
        "doc_to_target": 0,
    },
    "word": {"output_type": "loglikelihood", "doc_to_text": "start", "doc_to_target": " {{endings[0].split()[0]}}"},
    "rolling": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "whole"},
}


def evaluate(folder, backend, **arguments):
    manager = TaskManager(include_path=str(folder), include_defaults=False)
    arguments |= {"max_length": 2048}
    samples = lm_eval.simple_evaluate(backend, arguments, list(TASKS), batch_size=8, device="cpu", task_manager=manager)
    return [reply for task in TASKS for sample in samples["samples"][task] for reply in sample["filtered_resps"]]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    paragraphs = [text.split() for text in (ROOT / "LICENSE-APACHE").read_text().split("\n\n") if len(text) > 200]
    with (folder / "data.jsonl").open("w") as data:
        for words, others in itertools.pairwise(paragraphs):
            endings = [" ".join(words[20:28]), " ".join(others[20:28]), "naïve 港口 🚢"]
            print(json.dumps({"start": " ".join(words[:20]), "endings": endings, "whole": " ".join(words)}), file=data)
    files = {"data_files": {"test": str(folder / "data.jsonl")}, "cache_dir": str(folder / "cache")}
    for name, task in TASKS.items():
        source = {"task": name, "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
        (folder / f"{name}.yaml").write_text(json.dumps(source | task))
    return folder


def test_each_log_likelihood_is_within_half_a_percent(tasks):
    expected = evaluate(tasks, "hf", pretrained=str(MODEL), dtype="float32")
    with serving([PROGRAM, "serve", MODEL], tasks / "home") as keel:
        url = f"{keel.url}/v1/completions"
        found = evaluate(tasks, "local-completions", base_url=url, model=MODEL.name, tokenizer=str(MODEL))
    errors = []
    for ours, theirs in zip(found, expected, strict=True):
        (ours, *is_greedy), (theirs, *should_be) = (it if isinstance(it, tuple) else [it] for it in [ours, theirs])
        errors.append(abs(ours / theirs - 1))
        assert is_greedy == should_be
    print(f"{len(errors)} requests, of which the furthest is {max(errors):.3%} off")
    assert len(errors) > 80 and max(errors) < 0.005


def test_litellm_reranks_long_documents(tmp_path):
    documents = ["The mast is tall. " * 300, "The sea is wide. " * 300 + "A keel keeps a ship upright."]
    with serving([PROGRAM, "serve", MODELS / "ms-marco"], tmp_path) as keel:
        reply = litellm.rerank("cohere/ms-marco", "What is a keel for?", documents, api_base=keel.url, api_key="none")
    assert [result["index"] for result in reply.results] == [1, 0]
