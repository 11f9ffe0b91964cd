"""Fine-tunes a small pretrained model with other people's frameworks, on Gloo and with UNISONO_TORCH_REPLACE.

It needs `pip install transformers accelerate lightning ray[train]`, downloads the model, and is not part of CI.
No program here names Unisono: each asks for Gloo, and only reports what it got.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
STEPS = 3
BATCH = 4
RANKS = 2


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

    ray.init("local", num_cpus=RANKS + 1, include_dashboard=False, object_store_memory=1 << 27)
    storage = RunConfig(storage_path=os.path.realpath("out"))
    TorchTrainer(ray_worker, scaling_config=ScalingConfig(num_workers=RANKS), run_config=storage).fit()
    ray.shutdown()


PROGRAMS = {program.__name__: program for program in (trainer, accelerate, lightning, ray)}


def launcher_for(name, port):
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    # For several processes on the CPU, Accelerate has either mpirun or this flag.
    processes = [
        "--multi_gpu",
        f"--num_processes={RANKS}",
        "--main_process_ip=127.0.0.1",
        f"--main_process_port={port}",
    ]
    return {
        "trainer": ["-m", "torch.distributed.run", *meeting, f"--nproc-per-node={RANKS}"],
        "accelerate": ["-m", "accelerate.commands.accelerate_cli", "launch", *processes],
    }.get(name, [])


def run(name, replaced):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"UNISONO_TORCH_REPLACE": replaced, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *launcher_for(name, port), os.path.realpath(__file__), "--inside", name]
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
    for name in arguments.names:
        if arguments.inside:
            PROGRAMS[name]()
            continue
        (ours, weights), (theirs, expected) = run(name, "gloo,nccl"), run(name, "")
        assert (ours, theirs) == ("unisono", "gloo")
        assert weights[0] == weights[1], "the replicas differ"
        error = max(abs(one - other) for one, other in zip(weights[0], expected[0], strict=True))
        assert error < 1e-6, (weights, expected)
        print(f"{name}: ran on Unisono; its weights differ from Gloo's by {error:.1g}", flush=True)


if __name__ == "__main__":
    main()
