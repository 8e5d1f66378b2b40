import json
import re
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.utils.flop_counter import FlopCounterMode

import benchmarks
from foundation_models.architectures import measure
from reports.analysis.comparison import Comparison
from reports.costs.bill import DEVICES, Bill, BreakEven, Device, bill_of, device_named
from reports.units import in_bytes
from tests.support import data, tiny_models, tweets

SMALL = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def file_size(folder):
    return (folder / "model.safetensors").stat().st_size


def test_table_3_follows_from_the_formulas(cli):
    costs = json.loads(cli("costs", "--json")[1])
    names = ["download_bytes", "upload_bytes", "transfer_hours", "training_flops", "inference_flops", "storage_bytes"]
    assert [costs["icl"][name] for name in names] == pytest.approx([4e10, 0, 1.457, 0, 2.048e13, 4e10], rel=1e-3)
    assert [costs["fl"][name] for name in names] == pytest.approx([4e10, 4e10, 12.57, 9.83e15, 1.024e11, 4e8], rel=1e-3)


def test_a_model_that_was_never_run_on_your_own_device(cli, tmp_path):
    (tmp_path / "watch.toml").write_text(
        "download_mbps = 8\nupload_mbps = 1\ntflops = 1\nmemory_gb = 2\nstorage_gb = 8"
    )
    icl = json.loads(cli("costs", "--json", "--icl-parameters", "0.9B", "--device", "watch.toml")[1])["icl"]
    assert icl["transfer_hours"] == 1 and icl["fits"] == {"32": False, "16": False, "8": True, "4": True}
    transformers.GPT2Config(architectures=["GPT2LMHeadModel"]).save_pretrained("gpt2")
    assert json.loads(cli("costs", "--json", "--icl-model", "gpt2")[1])["icl"]["parameters"] == 124_439_808
    for flags in (["--device", "fone"], ["--icl-parameters", "many"], ["--fl-model", "."], ["--rounds", "0"]):
        assert cli("costs", *flags)[0] == 2


def test_break_even_on_paper():
    # A byte takes a second either way, and so does a FLOP.
    device = Device(name="d", download_mbps=8e-6, upload_mbps=8e-6, tflops=1e-12, memory_gb=1, storage_gb=1)
    frozen, trained = Bill(100, 0, 0, 5, 100, 100, 100, 25), Bill(10, 10, 12, 1, 1, 1, 0, 1)
    assert BreakEven.between(frozen, trained, device) == BreakEven(tasks=4, predictions=8, predictions_by_flops=3)
    assert BreakEven.between(frozen, Bill(10, 10, 12, 5, 1, 1, 0, 1), device).predictions is None


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**SMALL, intermediate_size=48, num_key_value_heads=2),
        transformers.GPT2Config(**SMALL, bos_token_id=0, eos_token_id=0),
        transformers.BertConfig(**SMALL, intermediate_size=48),
        transformers.T5Config(**SMALL, d_kv=6, d_ff=48, feed_forward_proj="gated-gelu"),
    ],
    ids=lambda config: config.model_type,
)
def test_the_formula_agrees_with_pytorchs_counter(config):
    kind = {"bert": "AutoModel", "t5": "AutoModelForSeq2SeqLM"}.get(config.model_type, "AutoModelForCausalLM")
    model, ids = getattr(transformers, kind).from_config(config, attn_implementation="eager"), torch.ones(1, 43).long()
    inputs = {"bert": {"input_ids": ids[:, :40]}, "t5": {"input_ids": ids[:, :40], "decoder_input_ids": ids[:, :3]}}
    with FlopCounterMode(display=False) as counter:
        model(**inputs.get(config.model_type, {"input_ids": ids, "logits_to_keep": 3}))
    assert measure(model).flops(40, 3 * (config.model_type != "bert")) == pytest.approx(
        counter.get_total_flops(), rel=0.005
    )


def test_each_user_pays_for_what_they_did(tmp_path, tiny_lm, tiny_encoder):
    file = tweets.write(tmp_path / "a.csv", tweets.rows(3, lambda user: 10 * (user + 1)))
    options = {
        "fedavg": {"rounds": 3, "epochs": 2, "hidden": 8},
        "zero-shot": {"model": tiny_lm},
        "few-shot": {"model": tiny_lm},
        "fedavg-frozen": {"model": tiny_encoder, "rounds": 3},
        "similarity": {"model": tiny_encoder},
    }
    run = benchmarks.run("sent140", data=file, methods=list(options), options=options)
    users, sizes = run.users, {method["name"]: 4 * method["details"]["parameters"] for method in run.results["methods"]}
    # 25 words through two layers of four gates, and the head.
    forward = 2 * (25 * 4 * 8 * ((64 + 8) + (8 + 8)) + 8 * 2)
    assert users["fedavg.inference_flops"].tolist() == [forward * n for n in (5, 10, 15)]
    assert users["fedavg.training_flops"].tolist() == pytest.approx(
        [3 * forward * 6 * n for n in (5, 10, 15)], rel=0.01
    )
    assert set(users["fedavg.download_bytes"]) == {4 * sizes["fedavg"]}
    assert set(users["zero-shot.download_bytes"]) == {file_size(tiny_lm)} and not users["few-shot.upload_bytes"].any()
    assert (users["few-shot.inference_flops"] > 1.3 * users["zero-shot.inference_flops"]).all()
    assert set(users["fedavg-frozen.shared_bytes"]) == {file_size(tiny_encoder)}
    assert users["fedavg-frozen.inference_flops"].tolist() == pytest.approx(
        users["similarity.inference_flops"].tolist(), rel=0.01
    )


@pytest.mark.parametrize("architecture", ["gemma3", "llava"])
def test_a_multimodal_model_costs_the_work_of_its_language_model(cli, tmp_path, architecture):
    folder = tiny_models.multimodal_model(tmp_path / "model", architecture)
    icl = json.loads(cli("costs", "--json", "--icl-model", folder, "--icl-tokens", 30)[1])["icl"]
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        model(input_ids=torch.ones(1, 31).long(), logits_to_keep=1)
    assert icl["inference_flops"] == pytest.approx(counter.get_total_flops(), rel=0.005)
    # Each of 30 tokens has a key and a value in 2 layers, for 2 heads of 8 numbers of 4 bytes.
    assert icl["memory_bytes"] == 4 * model.num_parameters() + 30 * 2 * 2 * 2 * 8 * 4


def halved(source, folder):
    """A copy of a model with its weights in 16 bits, beside other files that are never loaded."""
    shutil.copytree(source, folder)
    weights = load_file(source / "model.safetensors")
    weights = {name: value.half() if value.is_floating_point() else value for name, value in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    data.write(folder / "pytorch_model.bin", bytes(1000))
    data.write(folder / "checkpoint-500/model.safetensors", bytes(1000))
    return folder


@pytest.mark.parametrize(
    ("method", "model"),
    [
        ("zero-shot", "tiny_lm"),
        ("similarity", "tiny_encoder"),
        ("prototypes", "tiny_resnet"),
        ("local-only", "tiny_encoder"),
    ],
)
def test_download_and_storage_are_the_files_and_memory_is_the_loaded_model(
    request, tmp_path, tweet_file, method, model
):
    folder = halved(request.getfixturevalue(model), tmp_path / "model")
    options = {"model": folder} | ({"frozen": True, "epochs": 1} if method == "local-only" else {})
    if model == "tiny_resnet":
        run = benchmarks.run(data.picture_folder(tmp_path / "pictures", 2), methods=[method], options={method: options})
    else:
        run = benchmarks.run("sent140", data=tweet_file, users=1, methods=[method], options={method: options})
    comparison = Comparison([run])
    bill, head = bill_of(comparison, comparison.entries[method]), 4 * (32 * 2 + 2) if method == "local-only" else 0
    assert bill.download_bytes == bill.storage_bytes == bill.shared_bytes + head == file_size(folder) + head
    assert bill.memory_bytes >= 4 * bill.parameters > 1.5 * bill.storage_bytes

    def fits(memory_bytes, bits):
        device = DEVICES["phone"].model_copy(update={"memory_gb": memory_bytes / 1e9, "memory_share": 1})
        return bill.fits(device, bits)

    # At 32 bits it needs its memory as it was run, and at 8 bits three bytes less for each weight.
    for bits, needed in [(32, bill.memory_bytes), (8, bill.memory_bytes - 3 * bill.parameters)]:
        assert fits(needed + 1, bits) and not fits(needed - 1, bits)


def test_a_model_must_fit_the_share_of_the_memory_that_an_app_may_take(tmp_path):
    def bill(gigabytes):
        size = 1e9 * gigabytes
        return Bill(size, 0, 0, 1, size, size, size, size / 4)

    phone = DEVICES["phone"]
    assert [bill(size).fits(phone, 32) for size in (1.99, 2.01, 3.99)] == [True, False, False]
    assert bill(3.99).describe_fit(phone) == "fits the phone only at 16 bits or fewer"
    assert "4 GB of memory, of which an app may take 50%" in phone.describe()
    numbers = "download_mbps = 8\nupload_mbps = 1\ntflops = 1\nmemory_gb = 4\nstorage_gb = 8\n"
    usual, own = (
        data.write(tmp_path / name, numbers + more) for name, more in [("a.toml", ""), ("b.toml", "memory_share = 0.8")]
    )
    assert [bill(3).fits(device_named(str(file)), 32) for file in (usual, own)] == [False, True]


def test_an_encoder_that_a_wrapper_and_its_inner_method_use_counts_once(tweet_file, tiny_encoder, tmp_path):
    inner = {"method": "fed-ridge", "method_options": {"model": str(tiny_encoder)}, "neighbours": 3}
    other = shutil.copytree(tiny_encoder, tmp_path / "other")

    def costs(encoder):
        options = {"fed-ridge": inner["method_options"], "adapted": inner | {"encoder": str(encoder)}}
        run = benchmarks.run("sent140", data=tweet_file, methods=list(options), options=options)
        return [result["costs"] for result in run.results["methods"]]

    plain, same = costs(tiny_encoder)
    assert same == pytest.approx(plain)
    assert costs(other)[1]["download_bytes"] == plain["download_bytes"] + file_size(other)


@pytest.mark.page
@pytest.mark.parametrize(
    ("method", "options", "numbers"),
    [
        ("fed-ridge", {}, 32 * 33 / 2 + 32 * 2),
        ("fed-ridge", {"epsilon": 4, "secure": False}, 32 * 2),
        ("fedavg", {"frozen": True, "rounds": 1}, 33 * 2),
        ("fedavg", {"frozen": True, "rounds": 1, "epsilon": 4}, 33 * 2),
    ],
)
def test_the_one_upload_on_the_page_is_that_of_a_user_who_takes_part(
    tweet_file, tiny_encoder, method, options, numbers
):
    options = {method: options | {"model": str(tiny_encoder), "cohort": 3}}
    run = benchmarks.run("sent140", data=tweet_file, methods=["user-majority", method], options=options)
    comparison = Comparison([run])
    assert bill_of(comparison, comparison.entries[method]).upload_bytes == pytest.approx(4 * numbers)
    page = (run.folder / "report.html").read_text()
    said = re.findall(r'data-label="upload" class="n">([1-9][\d.]* k?B)|model updates \(([\d.]+ k?B)', page)
    assert {"".join(found) for found in said} == {in_bytes(4 * numbers)}
    assert in_bytes(run.results["methods"][1]["costs"]["upload_bytes"]) not in page


@pytest.mark.parametrize("method", ["fed-ridge", "fedavg-frozen"])
def test_with_a_secret_cohort_the_embedding_counts_by_the_chance_to_be_drawn(tweet_file, tiny_encoder, method):
    private = {"method": method, "model": str(tiny_encoder), "epsilon": 4} | (
        {"rounds": 1} if "avg" in method else {"personalise": False, "statistic": "full"}
    )
    options = {"all": private | {"cohort": 12}, "quarter": private | {"cohort": 3}}
    results = benchmarks.run("sent140", data=tweet_file, methods=list(options), options=options).results["methods"]
    everyone, quarter = (result["costs"]["training_flops"] for result in results)
    assert quarter == pytest.approx(everyone / 4)
