"""The mutual information between an outcome and its cause, among several equally likely causes."""

import math

import torch
from torch import Tensor


def mutual_information(log_likelihood: Tensor, axis: int) -> Tensor:
    """ln(causes) less the entropy of the cause given an outcome, from its log-likelihood under each along `axis`.

    The mean over outcomes is the entropy of their mixture less their mean entropy. Unlike a difference of two
    estimated entropies, it is never negative, and exactly 0 for causes that are alike.
    """
    log_posterior = log_likelihood.log_softmax(axis)
    return (log_posterior.exp() * (log_posterior + math.log(log_likelihood.shape[axis]))).sum(axis)


def channel_information(means: Tensor, noise: Tensor) -> Tensor:
    """(S,): the nats that pass through each of S channels, from (S, inputs, samples, D) means.

    Each input gives one of its means at random, plus a standard normal. `noise` holds a draw of that for each mean.
    """
    shape, means = means.shape[1:3], means.flatten(1, 2)
    means = means - means.mean(1, keepdim=True)
    # The log-density of each outcome around each mean, but for a term that is the same for all means.
    closeness = (means + noise.flatten(1, 2)) @ means.mT - 0.5 * means.square().sum(-1)[:, None]
    return mutual_information(torch.logsumexp(closeness.unflatten(2, shape), 3), 2).mean(1)
