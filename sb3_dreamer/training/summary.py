"""What a user should know before a run: where it computes, how it reads the spaces, and what memory it will take."""

import psutil
import torch

from sb3_dreamer.config.schema import has_auto_weight
from sb3_dreamer.learner.compilation import Level
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.nn.threads import thread_count
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.utils.memory import memory_limit
from sb3_dreamer.utils.user_warnings import warn

COMPILATION = {
    Level.NOTHING: "Running without torch.compile.",
    Level.LOOPS: "The update's loops will be compiled. The first time, that can take a minute.",
    Level.EVERYTHING: "Compiling the whole update. The first time, that can take a few minutes.",
}


def _memory(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def exploration_name(choice: str | type) -> str:
    return choice if isinstance(choice, str) else choice.__name__


def describe(policy: DreamerPolicy, learner: Learner, buffer: SequenceReplayBuffer) -> str:
    settings, device = policy.settings, learner.device
    threads = thread_count(policy.agent.is_small)
    where = f"cpu, {threads} thread{'s' if threads > 1 else ''}" if device.type == "cpu" else str(device)
    if learner.can_use_a_worker:
        where += " and a worker process"
    precision = "float32" if learner.precision.dtype == torch.float32 else "bfloat16 products, float32 otherwise"
    updates = settings.train_ratio / (settings.batch_size * settings.batch_length)
    after = settings.schedule_kwargs.ratio_falls_after
    falling = f", and ever fewer after step {after:,}" if after else ""
    collector = "the task's actor collects"
    if policy.agent.exploration.explores:
        until = "throughout" if settings.explore_until is None else f"for {settings.explore_until:,} steps"
        if has_auto_weight(settings):
            until += ", in turns with the task's actor"
        collector = (
            f"{exploration_name(settings.exploration)} collects {until}, and rollout/ shows the collected returns. "
            "An EvalCallback shows the task policy's"
        )
    kept = " and the compressed frames" if buffer.compress else ""
    if buffer.folder:
        kept += f" in {buffer.folder}"
    rows = [
        ("device", where),
        ("precision", precision),
        ("parameters", f"{learner.optimizers.parameter_count:,}"),
        *(("observation", line) for line in policy.observation_codec.describe()),
        ("actions", policy.action_codec.describe()),
        (
            "replay",
            f"{_memory(buffer.buffer_size * buffer.row_bytes)}{kept} when full, at {buffer.buffer_size:,} steps",
        ),
        (
            "updates",
            f"{updates:.3g} per step (train_ratio {settings.train_ratio:g}), from step {settings.learning_starts}"
            + falling,
        ),
        ("exploration", collector),
    ]
    title = f"Dreamer, preset {settings.preset}" + (f", size {settings.size}" if settings.size else "")
    return "\n".join([title, *(f"  {name:<12} {text}" for name, text in rows)])


def warn_of_unbounded_actions(policy: DreamerPolicy) -> None:
    if policy.action_codec.unbounded:
        warn(
            f"The action space {policy.action_space} lacks bounds. Dreamer keeps such actions between -1 and 1, or "
            "within 2 of their one bound. Give the space finite bounds to choose the range. A bound of "
            "policy_kwargs['action_limit'] or more in size counts as none."
        )


def check_memory(buffer: SequenceReplayBuffer, steps: int) -> None:
    """Refuses a run whose replay cannot fit, which the system would kill hours later, and warns if it hardly does."""
    needed, (total, source) = min(buffer.buffer_size, buffer.size() + steps) * buffer.row_bytes, memory_limit()
    # What the process holds apart from the replay.
    other = max(0, psutil.Process().memory_info().rss - buffer.size() * buffer.row_bytes)
    room = max(0, total - other)
    if needed <= 0.8 * room or buffer.folder is not None:
        return
    message = (
        f"The replay will grow to {_memory(needed)} in this run, and {source} {_memory(total)} of memory. Lower "
        f"buffer_size: {int(0.5 * room / buffer.row_bytes):,} would take half of what is left. Or keep "
        "it on disk, with replay_buffer_kwargs={'folder': ...}."
    )
    if needed > total:
        raise ValueError(message)
    warn(message)
