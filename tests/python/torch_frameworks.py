"""Fine-tunes a small pretrained model with other people's frameworks, on Gloo and with UNISONO_TORCH_REPLACE.

It needs `pip install transformers accelerate lightning ray[train]`, downloads the model, and is not part of CI.
No program here names Unisono: each asks for Gloo, and only reports what it got.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
STEPS = 3
BATCH = 4
RANKS = 2
HERE = Path(__file__).resolve()
# The programs run in a network of their own, and must not look for another.
LOCAL = {
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def model_and_data():
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        MODEL, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    )
    count = STEPS * BATCH * RANKS
    texts = [f"Film {index} was {['awful', 'wonderful'][index % 3 % 2]}." for index in range(count)]
    tokens = AutoTokenizer.from_pretrained(MODEL)(texts, padding=True, return_tensors="pt")
    rows = [{key: value[index] for key, value in tokens.items()} for index in range(count)]
    return model.train(), [row | {"labels": torch.tensor(index % 3 % 2)} for index, row in enumerate(rows)]


def report(model):
    import torch
    import torch.distributed as dist

    weights = [each for name, each in model.named_parameters() if name.endswith("classifier.weight")][0]
    everyone = [None] * RANKS
    dist.all_gather_object(everyone, weights.flatten()[:8].tolist())
    backend = dist.group.WORLD._get_backend(torch.device("cpu")).name()
    if dist.get_rank() == 0:
        print("result:", json.dumps([backend, everyone]), flush=True)


def fit(model, loader, optimizer, backward):
    for batch in loader:
        optimizer.zero_grad()
        backward(model(**batch).loss)
        optimizer.step()
    report(model)


def trainer():
    from transformers import Trainer, TrainingArguments

    model, data = model_and_data()
    settings = {"per_device_train_batch_size": BATCH, "max_steps": STEPS, "optim": "sgd", "learning_rate": 0.1}
    arguments = TrainingArguments("out", use_cpu=True, ddp_backend="gloo", save_strategy="no", **settings)
    Trainer(model, arguments, train_dataset=data).train()
    report(model)


def accelerate():
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model, data = model_and_data()
    parts = model, torch.utils.data.DataLoader(data, BATCH), torch.optim.SGD(model.parameters(), 0.1)
    fit(*accelerator.prepare(*parts), accelerator.backward)


def lightning():
    import torch
    from lightning import LightningModule, Trainer

    model, data = model_and_data()

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    fitter = Trainer(accelerator="cpu", devices=RANKS, strategy="ddp", max_steps=STEPS, **quiet)
    fitter.fit(Module(), torch.utils.data.DataLoader(data, BATCH))
    report(model)


def ray_worker():
    import torch
    from ray.train.torch import prepare_data_loader, prepare_model

    model, data = model_and_data()
    loader = prepare_data_loader(torch.utils.data.DataLoader(data, BATCH))
    fit(prepare_model(model), loader, torch.optim.SGD(model.parameters(), 0.1), torch.Tensor.backward)


def ray():
    import ray
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    # Without this file, Ray asks the clouds' metadata services where it runs, even when it keeps no usage statistics.
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ["HOME"] = str(Path.cwd())
    Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    ray.init("local", num_cpus=RANKS + 1, include_dashboard=False, object_store_memory=1 << 27)
    storage = RunConfig(storage_path=str(Path("out").resolve()))
    TorchTrainer(ray_worker, scaling_config=ScalingConfig(num_workers=RANKS), run_config=storage).fit()
    ray.shutdown()


PROGRAMS = {program.__name__: program for program in (trainer, accelerate, lightning, ray)}


def launcher_for(name):
    return {
        "trainer": ["-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"],
        # Accelerate starts several processes only with this flag, or through mpirun.
        "accelerate": ["-m", "accelerate.commands.accelerate_cli", "launch", "--multi_gpu", f"--num_processes={RANKS}"],
    }.get(name, [])


def run(name, replaced):
    environment = os.environ | LOCAL | {"UNISONO_TORCH_REPLACE": replaced}
    command = [
        HERE.parents[1] / "support/in_private_network",
        sys.executable,
        *launcher_for(name),
        HERE,
        "--inside",
        name,
    ]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=600)
    said = done.stdout + done.stderr
    assert done.returncode == 0, said[-6000:]
    assert said.count("unisono: standing in") == bool(replaced), said[-6000:]
    return json.loads(re.search(r"result: (.*\])", said)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS), metavar="|".join(PROGRAMS))
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        return PROGRAMS[arguments.names[0]]()
    from huggingface_hub import snapshot_download

    snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors", "*token*.json", "vocab.txt"])
    for name in arguments.names:
        (ours, weights), (theirs, expected) = run(name, "gloo,nccl"), run(name, "")
        assert (ours, theirs) == ("unisono", "gloo")
        assert weights[0] == weights[1], "the replicas differ"
        error = max(abs(one - other) for one, other in zip(weights[0], expected[0], strict=True))
        assert error < 1e-6, (weights, expected)
        print(f"{name}: ran on Unisono; its weights differ from Gloo's by {error:.1g}", flush=True)


if __name__ == "__main__":
    main()
