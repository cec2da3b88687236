"""Well-known trainers, used as their manuals say: trainers.py NAME STATE [kill]

None knows of the profiler. Each evaluates, saves and resumes by its own means, and a callback of
its own writes each step to STATE/truth. With `kill`, the first launch dies after step KILL_AT.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch

STEPS, SAVE_EVERY, EVALUATE_EVERY, KILL_AT = 40, 10, 15, 25
STATE, RANK = Path(sys.argv[2]), int(os.environ.get("RANK", 0))
OUT = STATE / "out"
WIDTH = 512


def tell(what, **facts):
    with (STATE / "truth").open("a") as truth:
        truth.write(json.dumps({"t": time.time(), "what": what, "rank": RANK, **facts}) + "\n")


def step_done(number):
    tell("step", step=number)
    if number == KILL_AT and "kill" in sys.argv and not (STATE / "killed").exists():
        (STATE / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def latest(pattern):
    return max(OUT.glob(pattern), key=os.path.getmtime, default=None)


def network():
    layers = [torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU(), torch.nn.Linear(WIDTH, WIDTH)]
    return torch.nn.Sequential(*layers)


def batches(count):
    return torch.utils.data.DataLoader(torch.randn(count * 256, WIDTH), batch_size=256)


def join_alone():
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)


def language_model():
    import tokenizers
    import transformers

    words = {word: index for index, word in enumerate(["<pad>", "<eos>", *map(str, range(254))])}
    model = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="<pad>"))
    model.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=model, pad_token="<pad>", eos_token="<eos>"
    )
    sizes = {"hidden_size": 96, "intermediate_size": 192, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=256, num_hidden_layers=2, eos_token_id=1, **sizes)
    return transformers.LlamaForCausalLM(config), tokenizer


def texts(count, column, length):
    import datasets

    rows = torch.randint(254, (count, length)).tolist()
    return datasets.Dataset.from_dict({column: [" ".join(map(str, row)) for row in rows]})


def fit(trainer):
    import transformers

    class Steps(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            step_done(state.global_step)

    trainer.add_callback(Steps())
    trainer.train(resume_from_checkpoint=bool(latest("checkpoint-*")))


ARGUMENTS = {"output_dir": str(OUT), "max_steps": STEPS, "save_steps": SAVE_EVERY, "bf16": False}
ARGUMENTS |= {"use_cpu": True, "report_to": []}
EVALUATED = {"eval_strategy": "steps", "eval_steps": EVALUATE_EVERY}


def hugging_face():
    import transformers

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(256, (600, 64))]
    arguments = transformers.TrainingArguments(**ARGUMENTS, **EVALUATED)
    fit(transformers.Trainer(language_model()[0], arguments, train_dataset=rows, eval_dataset=rows))


def trl_sft():
    import trl

    model, tokenizer = language_model()
    data = {"train_dataset": texts(400, "text", 64), "eval_dataset": texts(400, "text", 64)}
    arguments = trl.SFTConfig(**ARGUMENTS, **EVALUATED)
    fit(trl.SFTTrainer(model, arguments, processing_class=tokenizer, **data))


def trl_grpo():
    import trl

    def brevity(completions, **_):
        return [-float(len(text)) for text in completions]

    model, tokenizer = language_model()
    arguments = trl.GRPOConfig(
        **ARGUMENTS, num_generations=4, steps_per_generation=5, max_completion_length=64
    )
    prompts = texts(400, "prompt", 8)
    fit(trl.GRPOTrainer(model, brevity, arguments, prompts, processing_class=tokenizer))


def accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), language_model()[0]
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    step = int(resumed.name) if (resumed := latest("*")) else 0
    if resumed:
        accelerator.load_state(resumed)
    while step < STEPS:
        tokens = torch.randint(256, (8, 64))
        with accelerator.accumulate(model):
            accelerator.backward(model(tokens, labels=tokens).loss)
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            step_done(step := step + 1)
            if step % SAVE_EVERY == 0:
                accelerator.save_state(OUT / str(step))
            if step % EVALUATE_EVERY == 0:
                model.eval()
                model.generate(tokens, max_new_tokens=100, min_new_tokens=100)
                model.train()


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch):
            return self.net(batch).square().mean()

        validation_step = training_step

        def on_train_batch_end(self, *_):
            step_done(self.global_step)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    saver = lightning.pytorch.callbacks.ModelCheckpoint(OUT, every_n_train_steps=SAVE_EVERY)
    trainer = lightning.Trainer(
        max_steps=STEPS, val_check_interval=EVALUATE_EVERY, callbacks=[saver], logger=False
    )
    trainer.fit(Model(), batches(100), batches(150), ckpt_path=latest("*.ckpt"))


def deepspeed():
    os.environ |= {"DS_ACCELERATOR": "cpu", "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    import deepspeed

    join_alone()
    model = network()
    optimizer = torch.optim.AdamW([{"params": [weights]} for weights in model.parameters()])
    config = {"train_batch_size": 256, "zero_optimization": {"stage": 3}}
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    if OUT.exists():
        engine.load_checkpoint(OUT)
    for batch in batches(STEPS - engine.global_steps):
        engine.backward(engine(batch).square().mean())
        engine.step()
        step_done(engine.global_steps)
        if engine.global_steps % SAVE_EVERY == 0:
            engine.save_checkpoint(OUT)


def megatron_core():
    """Its checkpoints, which is as much of it as runs without a GPU."""
    import importlib.util

    torch.cuda.synchronize, torch.cuda.current_device = lambda: None, lambda: "cpu"
    core = importlib.util.find_spec("megatron.core")
    sys.modules["megatron.core"] = importlib.util.module_from_spec(core)
    importlib.import_module("megatron.core.parallel_state")  # first, as its package would
    from megatron.core import dist_checkpointing

    def state():
        whole = dist_checkpointing.ShardedTensor.from_rank_offsets
        return {name: whole(name, weights) for name, weights in model.state_dict().items()}

    join_alone()
    model, done = network(), 0
    optimizer = torch.optim.SGD(model.parameters())
    if resumed := latest("iter_*"):
        loaded = dist_checkpointing.load(state(), str(resumed))
        done = loaded.pop("iteration")
        model.load_state_dict(loaded)
    for step, batch in enumerate(batches(STEPS - done), done + 1):
        model(batch).square().mean().backward()
        optimizer.step()
        step_done(step)
        if step % SAVE_EVERY == 0:
            (folder := OUT / f"iter_{step:07}").mkdir(parents=True)
            dist_checkpointing.save({**state(), "iteration": step}, str(folder))


def mmengine():
    from mmengine.evaluator import BaseMetric
    from mmengine.hooks import Hook
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.net = network()

        def forward(self, inputs, mode):
            loss = self.net(inputs).square().mean()
            return {"loss": loss} if mode == "loss" else [loss]

    class Nothing(BaseMetric):
        def process(self, batch, samples):
            self.results.append(0)

        def compute_metrics(self, results):
            return {}

    class Steps(Hook):
        def after_train_iter(self, runner, *_, **__):
            step_done(runner.iter + 1)

    def loader(count):
        data = torch.utils.data.TensorDataset(torch.randn(count * 256, WIDTH))
        return torch.utils.data.DataLoader(data, batch_size=256)

    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    saver = {"type": "CheckpointHook", "by_epoch": False, "interval": SAVE_EVERY}
    Runner(
        Model(),
        str(OUT),
        loader(STEPS),
        loader(150),
        train_cfg={"by_epoch": False, "max_iters": STEPS, "val_interval": EVALUATE_EVERY},
        val_cfg={},
        val_evaluator=[Nothing(prefix="none")],
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.01}},
        default_hooks={"checkpoint": saver},
        custom_hooks=[Steps()],
        resume=True,
    ).train()


def keras():
    os.environ |= {"KERAS_BACKEND": "torch", "KERAS_HOME": str(STATE)}
    import keras

    class Steps(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            step_done(int(self.model.optimizer.iterations))

    model = keras.Sequential([keras.Input([WIDTH]), *map(keras.layers.Dense, [WIDTH] * 2)])
    model.compile("adam", "mse")
    data, held_out = (torch.randn(count * 256, WIDTH).numpy() for count in (SAVE_EVERY, 60))
    model.fit(
        data,
        data,
        batch_size=256,
        epochs=STEPS // SAVE_EVERY,
        validation_data=(held_out, held_out),
        callbacks=[keras.callbacks.BackupAndRestore(str(OUT)), Steps()],
    )


def stable_baselines():
    """PPO makes five optimizer steps after each rollout, and saves before every second."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback

    class Steps(BaseCallback):
        def _on_rollout_start(self):
            for step in range(self.told + 1, self.model._n_updates + 1):
                step_done(step)
            self.told = self.model._n_updates
            if self.told and self.told % SAVE_EVERY == 0:
                self.model.save(OUT / str(self.told))

        def _on_training_start(self):
            self.told = self.model._n_updates

        _on_training_end = _on_rollout_start

        def _on_step(self):
            return True

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=2048, batch_size=2048, n_epochs=5)
    if resumed := latest("*.zip"):
        model = PPO.load(resumed, model.env)
    model.learn((STEPS - model._n_updates) // 5 * 2048, Steps())


def fastai():
    from fastai.basics import Callback, DataLoaders, Learner, MSELossFlat
    from fastai.callback.tracker import SaveModelCallback

    class Steps(Callback):
        def after_step(self):
            step_done(self.epoch * SAVE_EVERY + self.iter + 1)

    def loader(count):
        data = torch.randn(count * 256, WIDTH)
        return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(data, data), 256)

    loaders = DataLoaders(loader(SAVE_EVERY), loader(60))
    learner = Learner(loaders, network(), MSELossFlat(), path=STATE, model_dir="out", cbs=Steps())
    if done := len(list(OUT.glob("*.pth"))):
        learner.load(f"model_{done - 1}", weights_only=False)
    saver = SaveModelCallback(every_epoch=True, with_opt=True)
    learner.fit(STEPS // SAVE_EVERY, start_epoch=done, cbs=saver)


def fsdp2():
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    join_alone()
    model = fully_shard(network(), mesh=init_device_mesh("cpu", (1,)))
    optimizer = torch.optim.AdamW(model.parameters())
    state = dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))
    done = int(resumed.name) if (resumed := latest("*")) else 0
    if resumed:
        dcp.load(state, checkpoint_id=resumed)
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"]
        )
    for step, batch in enumerate(batches(STEPS - done), done + 1):
        model(batch).square().mean().backward()
        optimizer.step()
        step_done(step)
        if step % SAVE_EVERY == 0:
            state = dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))
            dcp.save(state, checkpoint_id=OUT / str(step))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
