"""Whether a run has learned, and if not, whether the data, the model or the actor is the likely cause."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

Part = Literal["data", "model", "actor"]
BASELINES = {"random": "random actions", "idle": "the middle of the action range"}

_FEWEST_UPDATES, _FEWEST_REWARDS, _HORIZON = 100, 10, 5
_LARGER_MODEL = "Train for longer, or raise train_ratio or the widths."


class Check(NamedTuple):
    part: Part
    passed: bool
    finding: str
    advice: str
    """What to do if it has failed."""


class Verdict(NamedTuple):
    learned: bool | None
    """None if the run has no evaluation to judge by."""
    cause: Part | None
    headline: str
    explanation: str
    checks: list[Check]


def beats(returns: Sequence[float], others: Sequence[float]) -> bool:
    """Whether the first mean is higher by over two standard errors of the difference."""
    variance = sum(np.var(x, ddof=1) / len(x) for x in (returns, others) if len(x) > 1)
    return bool(np.mean(returns) - np.mean(others) > 2 * variance**0.5)


def find_verdict(
    evaluations: Sequence[Mapping[str, Any]], figures: Mapping[str, float], settings: Mapping[str, Any]
) -> Verdict:
    """From the rows of evaluations.jsonl, the figures that were logged with the last one, and the run's config."""
    # One episode does not show the noise of a return.
    if not evaluations or not evaluations[-1].get("baselines") or len(evaluations[-1]["returns"]) < 2:
        advice = "It needs an evaluation beside random actions: --eval-episodes of 2 or more, and no real_time_hz."
        return Verdict(None, None, "There is no verdict.", advice, [])
    last, best = evaluations[-1], max(evaluations, key=lambda row: row["mean_return"])
    baselines, checks = last["baselines"], [*_data(figures), *_model(figures), *_actor(figures)]
    means = {name: float(np.mean(returns)) for name, returns in baselines.items()}
    against = " and ".join(f"{mean:.4g} for {BASELINES[name]}" for name, mean in means.items())
    text = f"At step {last['steps']:,} its mean return is {last['mean_return']:.4g}, against {against}."

    def has_learned(row: Mapping[str, Any]) -> bool:
        return all(beats(row["returns"], returns) for returns in baselines.values())

    if (limit := settings.get("cost_limit")) is not None and "costs" in last:
        text += f" Its mean cost is {last['mean_cost']:.3g}, and the limit is {limit:g}."
        if beats(last["costs"], [limit]):
            return Verdict(False, None, "The run exceeds its cost limit.", text, [*_data(figures), *_model(figures)])
        best = last  # An earlier return may have come at a higher cost.
    if settings.get("reward_fn") is not None or (limit is not None and not has_learned(last)):
        text += " With a reward_fn or a cost_limit, the return is not all that the policy pursues."
        return Verdict(None, None, "There is no verdict.", text, list(_model(figures)))
    halfway = (best["mean_return"] + max(means.values())) / 2
    if has_learned(best) and last["mean_return"] < halfway and beats(best["returns"], last["returns"]):
        headline = "The run learned, and then got worse."
        text += f" It had {best['mean_return']:.4g} at step {best['steps']:,}, and best_model.zip is that model."
    elif has_learned(last):
        text += " This does not tell how far it is from the best policy."
        return Verdict(True, None, "The run has learned.", text, [*_data(figures), *_model(figures)])
    elif last["mean_return"] > max(means.values()):
        headline = "The run has not clearly learned."
        text += f" The lead is within the noise of {len(last['returns'])} episodes. Raise --eval-episodes to tell."
    else:
        headline = "The run has not learned."
    # The data trains the model, and the model trains the actor, so the first fault explains the later ones.
    fault = next((check for check in checks if not check.passed), None)
    if fault is None:
        finding = "No check fails, so the actor may be in a local optimum, or the rewards may come too late for it."
        fault = Check("actor", False, finding, "Train for longer, or raise horizon, gamma or target_entropy.")
    headline += f" The likely cause is the {fault.part}."
    return Verdict(False, fault.part, headline, f"{text} {fault.finding} {fault.advice}", checks)


def _data(figures: Mapping[str, float]) -> Iterator[Check]:
    explore = "Use an explorer, add demonstrations or shape the reward."
    if (found := figures.get("replay/reward_found")) is not None:
        finding = "depend on the state." if found else "are constant, or only a cost of acting."
        yield Check("data", bool(found), f"The replay's rewards {finding}", explore)
    if (count := figures.get("replay/unusual_rewards")) is not None:
        finding = f"{count:,.0f} steps in the replay differ from the median reward, or put an end to it."
        yield Check("data", count >= _FEWEST_REWARDS, finding, explore)
    updates = figures.get("train/n_updates", 0)
    advice = "Most tasks need thousands. Train for longer, or raise train_ratio."
    yield Check("data", updates >= _FEWEST_UPDATES, f"The run has made {updates:,.0f} updates.", advice)


def _model(figures: Mapping[str, float]) -> Iterator[Check]:
    if (skipped := figures.get("train/skipped")) is not None:
        finding = f"{skipped:.0%} of the latest updates were skipped, for a gradient that was not finite."
        yield Check("model", skipped < 0.1, finding, 'Lower learning_rate, or try precision="float32".')
    yield from (replayed := list(_open_loop(figures, "replay", "replayed steps", _LARGER_MODEL)))
    if all(check.passed for check in replayed):
        advice = "It has overfitted, or the policy has left the data. Lower train_ratio, or collect more."
        yield from _open_loop(figures, "held_out", "new episodes", advice)
    if (explained := figures.get("replay/reward_explained")) is not None:
        finding = f"The model explains {max(explained, 0):.0%} of the variance of replayed rewards."
        advice = "Check that the reward follows from what is observed. Train for longer, or raise reward_scale."
        yield Check("model", explained > 0.25, finding, advice)
    if "replay/continue_where_terminal" in figures and "replay/continue_where_going_on" in figures:
        hit, false_alarm = (1 - figures[f"replay/continue_where_{x}"] for x in ("terminal", "going_on"))
        finding = f"The model's probability of termination is {hit:.0%} at real ones, and {false_alarm:.0%} elsewhere."
        advice = "Check that time limits return truncated. Train for longer, or raise terminal_weight."
        yield Check("model", hit - false_alarm > 0.15, finding, advice)
    if "held_out/real_return" in figures and "replay/reward_spread" in figures:
        imagined, real, steps = (figures[f"held_out/{x}"] for x in ("imagined_return", "real_return", "return_steps"))
        # Where all steps pay the same, returns differ by when the episode ends.
        tolerance = 0.5 * (steps * figures["replay/reward_spread"] or abs(real))
        finding = f"Over {steps:.0f} steps, the model expects the policy to earn {imagined:.3g}. It earns {real:.3g}."
        advice = "The actor exploits the model's errors. Lower horizon." if imagined > real else _LARGER_MODEL
        yield Check("model", not tolerance or abs(imagined - real) <= tolerance, finding, advice)


def _open_loop(figures: Mapping[str, float], source: str, where: str, advice: str) -> Iterator[Check]:
    """A key fails if its error is well above that of "nothing changes", and large beside the key's own spread."""
    for name, spread in figures.items():
        if not (name.startswith("replay/obs_") and name.endswith("_spread") and spread):
            continue
        key = name.removeprefix("replay/obs_").removesuffix("_spread")
        prefix = f"{source}/open_loop/obs_{key}"
        if ahead := max((h for h in range(1, _HORIZON + 1) if f"{prefix}/error_{h}" in figures), default=0):
            error, baseline = figures[f"{prefix}/error_{ahead}"], figures[f"{prefix}/baseline_{ahead}"]
            finding = (
                f"On {where}, the error in {key!r} after {ahead} steps is {error:.3g}. That of “nothing changes” is "
                f"{baseline:.3g}, and the spread is {spread:.3g}."
            )
            yield Check("model", error <= max(1.25 * baseline, 0.5 * spread), finding, advice)


def _actor(figures: Mapping[str, float]) -> Iterator[Check]:
    if "held_out/imagined_return" in figures:
        own, random = figures["held_out/imagined_return"], figures["held_out/imagined_random_return"]
        margin = 0.05 * figures["held_out/return_steps"] * figures.get("replay/reward_spread", 0)
        finding = f"In imagination the policy earns {own:.3g}, and random actions earn {random:.3g}."
        advice = 'Train for longer, check the actor\'s settings, or try gradient="reinforce".'
        yield Check("actor", own > random + margin, finding, advice)
