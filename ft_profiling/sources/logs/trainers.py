"""The lines with which each trainer tells of its progress. The first row that matches one has it.

A pattern's named groups are the facts of the line:

    step, total       the steps made, and those to make: within the epoch, if the line has one
    epoch, epochs     likewise
    elapsed           H:MM:SS since the training or the epoch began
    total_ms          the same
    ms, seconds       how long a step took, or a save
    eta               H:MM:SS until the training's end
    path              of a checkpoint
"""

import re
from enum import IntEnum
from typing import Literal, NamedTuple

Kind = Literal[
    "step",
    "trains",  # a loss without a step, which shows that a bar beside it counts training steps
    "goes_on",  # the work after a save, which shows that it has ended
    "saving",
    "saved",
    "opens",  # one of a trainer's first lines
    "loads",  # the same, of a trainer that would say so if it saved
    "starts",  # the same, just before the step that it names
    "resumes",  # words of the script's own, that it goes on after a step
    "epoch",  # the heading of one, for steps whose own lines name none
    "plans",  # how many epochs there will be, among a trainer's first lines
    "sets",  # the same, as one of a script's settings
    "done",  # the trainer's own word of its end
    "closes",  # words that may also follow a failure, as a batch script's do
    "stops_early",  # the same, of a training that is short of its total
]


class Trust(IntEnum):
    """How surely a line is of training. Of two that count the same steps, the surer is read."""

    UNTIMED = 0
    COUNTER = 1  # it may count anything, as bars do for downloads and data sets
    LOSS = 2
    TRAINER = 3


class Trainer(NamedTuple):
    name: str
    trust: Trust = Trust.TRAINER
    first_step: int = 1  # its number
    by_epoch: bool = False  # its steps are counted within the epoch that the line names
    may_wrap: bool = False  # they may be, and only going back to the first shows it
    ends_saves: bool = False  # it has a line for that, so later steps prove nothing
    shows_saves: bool = False  # all of them, if it has any line on checkpoints


class Row(NamedTuple):
    trainer: Trainer
    kind: Kind
    words: str  # a part of every line that it matches
    pattern: re.Pattern[str]


TITAN = Trainer("torchtitan", ends_saves=True, shows_saves=True)
MEGATRON = Trainer("Megatron", ends_saves=True, shows_saves=True)
MMENGINE = Trainer("mmengine", by_epoch=True, shows_saves=True)
MMENGINE_BY_STEP = MMENGINE._replace(by_epoch=False)
HUGGING_FACE = Trainer("Hugging Face", Trust.COUNTER)  # its bar has no words
LIGHTNING = Trainer("Lightning", Trust.LOSS, by_epoch=True)
NANOGPT = Trainer("nanoGPT")
MODDED_NANOGPT = Trainer("modded-nanogpt")
NANOCHAT = Trainer("nanochat", first_step=0, shows_saves=True)
VERL = Trainer("verl")
BAR = Trainer("a bar with a loss", Trust.LOSS, may_wrap=True)
PLAIN = Trainer("a step with a loss", Trust.LOSS, may_wrap=True)
COUNTER = Trainer("a step with a time", Trust.COUNTER, may_wrap=True)
EPOCHS = Trainer("an epoch with a loss", Trust.UNTIMED)  # it only shows that training goes on

_N = r"\d{1,10}"
_STEP, _TOTAL, _EPOCH = rf"(?P<step>{_N})", rf"(?P<total>{_N})", r"(?P<epoch>\d{1,6})"
_DECIMAL = r"\d{1,9}(?:\.\d{1,20})?"
_MS, _SECONDS = rf"(?P<ms>{_DECIMAL})", rf"(?P<seconds>{_DECIMAL})"
_CLOCK = r"\d{1,5}(?::\d\d){1,2}"
_BAR = rf" *\d{{1,3}}%\|[^|]{{0,400}}\| *{_STEP}/{_TOTAL} \[(?P<elapsed>{_CLOCK})<"
_PATH = r"(?P<path>\S{1,1000})"
_ETA = rf"(?:.{{0,400}}?eta: (?P<eta>{_CLOCK}),? +time: {_SECONDS})?"
_OTHER_WORK = r"(?<![a-z])(?:val|valid\w*|eval\w*|test\w*)(?![a-z])"
_NO_EVALUATION = rf"(?!.{{0,200}}?{_OTHER_WORK}.{{0,200}}?%\|)"
_ANY_EPOCH = rf"(?:.{{0,200}}?\bepoch[ :=\[]{{0,4}}{_EPOCH}(?: ?/ ?(?P<epochs>\d{{1,6}}))?)?"
_EPOCH_OF_ALL = rf"\bEpoch \[?{_EPOCH} ?/ ?(?P<epochs>\d{{1,6}})"
_EPOCHS_SETTING = (
    r"(?i)\b(?:(?:n|nb|num|max|total|train|num_train)_)?epochs['\"]? ?[=:] ?"
    r"(?P<epochs>\d{1,6})(?![\d%/])"
)
_COUNT = (
    r"\b(?:(?:global_|acc_)?(?:step|iter|iteration)[ :=#\[(]{1,12}"
    r"|(?:steps|iters|iterations|batch)[ :=#\[(]{1,12}(?=\d{1,10} ?/ ?\d)"  # alone, it is a setting
    r"|(?:(?:epoch|train)\W{1,4}\d{1,6}(?:/\d{1,6})?|train)\W{0,3}[\[(] *"
    r"(?=\d{1,10}/ *\d{1,10}[\]) ](?! ?\[ *\d)))"
    r"(?P<step>\d{1,3}(?:,\d{3}){1,3}(?!\d)|\d{1,10})(?![.\w]\d|\w)"
    r"(?: {0,4}(?:/|of) {0,8}(?P<total>\d{1,3}(?:,\d{3}){1,3}|\d{1,10}))?"
)
# An evaluation's line has a step too, and may come before that step or long after it.
_PLAIN = (
    rf"(?i)^(?:(?!.{{0,400}}?{_OTHER_WORK})|(?=.{{0,400}}?train\w{{0,3}}[ _/]loss))"
    rf"(?={_ANY_EPOCH}).{{0,300}}?{_COUNT}"
)
_OF_A_CHECKPOINT = (
    r"(?!.{0,200}?(?:best|\.json))(?=.{0,60}?(?:checkpoint|ckpt))"
    r"""(?=(?:.{0,200}?(?:\bto|\bat|checkpoint|:) +['"]?(?P<path>"""
    r"[\w.~=:-]{0,99}/(?=\S*[a-z])[\w./=@+-]{0,899}[\w/]|[\w.=-]{1,200}\.(?:pth?|ckpt)\b))?)"
    r"(?:.{0,300}(?:step|iter|iteration|checkpoint|ckpt|model)[-_ =:]{1,3}(?P<step>\d{1,10})\b)?"
)
_TRAINING_IS_OVER = (
    r"(?i)^(?!.{0,300}?(?:epoch|exit|stage|fold)\W{0,3}\d).{0,200}?"
    r"\b(?:training (?:is |has )?(?:completed?|finished|done|ended)|total training time"
    r"|training time\W{1,3}[\d:.]+ ?[a-z]{0,7}$|(?:finished|completed|done|end|end of) training)\b"
)
_EARLY_STOP = r"(?i)\bearly stopping(?: triggered| at | after |[.!]*$)|\bstopping[ _]early\b"


def _table(trainer: Trainer, *rows: tuple[Kind, str, str]) -> list[Row]:
    return [Row(trainer, kind, words, re.compile(it, re.ASCII)) for kind, words, it in rows]


ROWS = (
    *_table(
        PLAIN,
        ("epoch", "Epoch ", rf"^(?!.{{0,400}}?(?:oss|%\|)).{{0,200}}?{_EPOCH_OF_ALL}"),
        ("sets", "pochs", _EPOCHS_SETTING),
    ),
    *_table(
        TITAN,
        ("step", "step: ", rf" - step: +{_STEP}(?:/{_TOTAL} .{{0,14}})? +loss: "),
        ("saving", "Saving the checkpoint", r" - Saving the checkpoint \(or staging"),
        ("saving", "Saving a ", rf" - Saving a .{{0,60}} at last step, step {_STEP}"),
        ("saved", "Finished saving", rf"Finished saving the checkpoint.{{0,40}}in {_SECONDS} sec"),
        ("loads", "Checkpointing active", r" - Checkpointing active\."),
        ("loads", "Loading the checkpoint", r" - Loading the checkpoint (?:from|at step) "),
        ("starts", "Training starts", rf" - Training starts at step {_STEP}"),
        ("done", "Training completed", r" - INFO - Training completed$"),
    ),
    *_table(
        MEGATRON,
        (
            "step",
            "per iteration (ms)",
            rf"iteration +{_STEP}/ *{_TOTAL} \|.{{0,200}}?per iteration \(ms\): {_MS}",
        ),
        ("saving", "saving checkpoint at", rf"saving checkpoint at iteration +{_STEP} to {_PATH}"),
        (
            "saved",
            "successfully saved",
            rf"successfully saved checkpoint (?:from|at) iteration +{_STEP} to {_PATH}",
        ),
        ("loads", "successfully loaded", rf"loaded checkpoint from .{{0,999}} iteration {_STEP}"),
        ("done", "training is done", r"\[after training is done\]"),
    ),
    *_table(
        MMENGINE,
        ("step", "Epoch", rf" - Epoch(?:\(train\))? +\[ *{_EPOCH}\]\[ *{_STEP}/{_TOTAL}\]{_ETA}"),
        ("goes_on", "(val)", r" - (?:Epoch|Iter)\(val\) "),
        ("saving", "Saving checkpoint at", rf"checkpoint at (?:{_EPOCH} epochs|{_STEP} iterat)"),
        ("loads", "resumed epoch", rf" - resumed epoch:? \d+, iter:? {_STEP}"),
        ("opens", "nvironment", r" - INFO - Environment info:$|^System environment:$"),
        ("plans", "workflow: ", r"workflow: .{0,80}, max: (?P<epochs>\d{1,6}) epochs"),
    ),
    *_table(MMENGINE_BY_STEP, ("step", "Iter", rf" - Iter(?:\(train\))? +\[ *{_STEP}/{_TOTAL}\]")),
    *_table(
        HUGGING_FACE,
        ("trains", "{'loss': ", r"\{'loss': .{0,2000}'epoch': "),
        ("done", "'train_runtime'", r"\{'train_runtime': "),
        ("step", "%|", rf"^{_BAR}[^\]]{{0,40}}(?:it/s|s/it)\]"),
        ("saving", "Saving model", rf"model checkpoint to (?P<path>\S{{0,999}}-{_STEP})$"),
        ("opens", "Running training", r"\*\*\*\*\* Running training \*\*\*\*\*"),
        ("resumes", "global step", rf"(?:Continuing|Resuming) training .{{0,60}} step {_STEP}"),
    ),
    *_table(
        LIGHTNING,
        ("step", "%|", rf"^Epoch {_EPOCH}(?:/(?P<epochs>\d{{1,6}}))?:{_BAR}"),
        ("resumes", "Restoring states", r"Restoring states from the checkpoint path"),
        ("done", "fit` stopped", r"`Trainer\.fit` stopped: `max_"),
        ("done", "Trainer to stop", r"did not improve in the last .{0,99}Trainer to stop"),
    ),
    *_table(NANOGPT, ("step", ": loss ", rf"\biter {_STEP}: loss .{{1,30}} time {_MS}ms")),
    *_table(
        MODDED_NANOGPT,
        ("step", "train_time:", rf"step:{_STEP}/{_TOTAL} .{{0,99}}train_time:(?P<total_ms>{_N})ms"),
    ),
    *_table(
        NANOCHAT,
        ("step", "| dt: ", rf"step {_STEP}(?:/{_TOTAL})? \(.{{0,200}}?\| dt: {_MS}ms"),
        ("saved", "Saved model", rf"Saved model \w+ to: (?P<path>\S{{0,999}}_{_STEP}\.pt)"),
    ),
    *_table(VERL, ("step", "timing_s/step:", rf"^step:{_STEP} - .*timing_s/step:{_SECONDS}")),
    *_table(
        BAR,
        (
            "step",
            "%|",
            rf"(?i)^{_NO_EVALUATION}(?=.{{0,600}}?loss\W{{1,3}}\d|train(?:ing)?:|steps:)"
            rf"(?={_ANY_EPOCH})[^|]{{0,200}}?{_BAR}",
        ),
    ),
    *_table(
        PLAIN,
        ("saving", "aving ", rf"(?i)\bsaving {_OF_A_CHECKPOINT}"),
        ("saved", "aved", rf"(?i)\b(?:(?<!be )saved |(?=checkpoint saved)){_OF_A_CHECKPOINT}"),
        ("saved", "heckpoint", rf"(?i)\b(?:wrote |(?=checkpoint written)){_OF_A_CHECKPOINT}"),
        (
            "resumes",
            "esum",
            r"(?i)\bresum(?:ed|ing) (?:training )?(?:from|at)\b"
            rf"(?:.{{0,300}}(?:step|iter|iteration|checkpoint)[-_ =:]{{1,3}}{_STEP}\b)?",
        ),
        ("closes", "raining", _TRAINING_IS_OVER),
        ("closes", "wandb: Find", r"wandb: Find logs at"),
        ("stops_early", "topping", _EARLY_STOP),
        ("step", "oss", _PLAIN),
    ),
    *_table(
        EPOCHS,
        ("step", "oss", rf"(?i)\bepoch[ :=\[]{{0,4}}{_STEP}\b.{{0,300}}?loss\W{{1,4}}\d"),
        ("step", "Epoch ", rf"^Epoch {_STEP}/\d+$"),
    ),
    *_table(COUNTER, ("step", "tep", _PLAIN)),
)

# Each row's lines hold one of these, by which blocks are searched. Every one costs time.
MARKERS = (
    *(b"tep", b"oss", b"%|", b"raining", b"aving ", b"aved ", b"esum", b"heckpoint"),
    *(b"(val)", b"nvironment", b"workflow: ", b"fit` ", b"iteration", b"Epoch "),
    *(b"wandb: Find", b"topping", b"pochs", b"Trainer to stop"),
)
