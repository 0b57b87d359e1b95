"""A linear-chain conditional random field (Lafferty et al. 2001), over B rows of L tokens and K tags.

A path scores the sum of its words' `scores` [B, L, K] and of `transitions` [K, K] from each tag to the next.
`starts` [B, L] marks the first token of each word. The chain passes over all other tokens.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mtl_jax.layers.pooling import EXCLUDED

# What a move that is not allowed costs in training. It is finite, so that faulty tags give a finite loss.
_PENALTY = 30.0


class Chain(NamedTuple):
    """The scores that define a distribution over the tag paths of B rows."""

    scores: jax.Array  # [B, L, K]
    transitions: jax.Array  # [K, K]
    allowed: jax.Array  # bool [K + 1, K + 1]. The last row and column are for a text's start and end.


class CRF(nn.Module):
    """Turns states [B, L, W] into a `Chain`, in which moves that are not `allowed` are penalised."""

    allowed: tuple[tuple[bool, ...], ...]

    @nn.compact
    def __call__(self, states: jax.Array) -> Chain:
        allowed, tags = np.array(self.allowed), len(self.allowed) - 1
        scores = nn.Dense(tags, kernel_init=nn.initializers.normal(0.02), name="scores")(states)
        transitions = self.param("transitions", nn.initializers.zeros, (tags, tags))
        return constrained_chain(scores, allowed, transitions)


def constrained_chain(scores: jax.Array, allowed: np.ndarray, transitions: ArrayLike = 0.0) -> Chain:
    """Returns the `Chain` in which the moves that are not `allowed` are penalised."""
    return Chain(scores, jnp.asarray(transitions) - _PENALTY * ~allowed[:-1, :-1], jnp.asarray(allowed))


def log_partition(scores: jax.Array, transitions: jax.Array, starts: jax.Array) -> jax.Array:
    """Returns the log of the sum over all paths of exp(score), [B]."""
    first = starts & (starts.cumsum(1) == 1)
    return (first * jax.nn.logsumexp(scores + _futures(scores, transitions, starts), -1)).sum(1)


def word_losses(scores: jax.Array, transitions: jax.Array, starts: jax.Array, tags: jax.Array) -> jax.Array:
    """Returns -log p(a word's tag | the tags before it), [B, L], which is 0 at other tokens.

    By the chain rule a row's sum is -log p(path), which is `log_partition` less the path's score. So each
    word has a loss of a softmax's size, and can be weighted like one.
    """
    latest = jax.lax.cummax(jnp.where(starts, jnp.arange(starts.shape[1])[None], -1), axis=1)
    previous = jnp.pad(latest[:, :-1], [(0, 0), (1, 0)], constant_values=-1)  # The word before, or -1.
    moves = transitions[jnp.take_along_axis(tags, jnp.maximum(previous, 0), 1)] * (previous >= 0)[..., None]
    log_probabilities = jax.nn.log_softmax(moves + scores + _futures(scores, transitions, starts))
    return -jnp.take_along_axis(log_probabilities, tags[..., None], -1)[..., 0] * starts


def _futures(scores: jax.Array, transitions: jax.Array, starts: jax.Array) -> jax.Array:
    """Returns, for each tag here, the log-sum-exp of the scores of all ways to tag later words, [B, L, K]."""
    largest = jax.lax.stop_gradient(transitions.max(1))[None]
    moves = jnp.exp(transitions.T - largest)

    def step(future: jax.Array, token: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        emitted, is_word = token
        # A log-sum-exp as a matrix product, which takes K exponentials a row and not K².
        top = jax.lax.stop_gradient((emitted + future).max(1, keepdims=True))
        total = jnp.matmul(jnp.exp(emitted + future - top), moves, precision="highest")
        return jnp.where(is_word[:, None], jnp.log(total) + top + largest, future), future

    tokens = (scores.swapaxes(0, 1), starts.T)
    return jax.lax.scan(step, jnp.zeros_like(scores[:, 0]), tokens, reverse=True)[1].swapaxes(0, 1)


@jax.jit
def best_path(chain: Chain, starts: jax.Array) -> jax.Array:
    """Returns Viterbi's best allowed path, as tags [B, L]. Only the words' entries mean anything."""
    scores, transitions, allowed = chain
    moves = jnp.where(allowed, jnp.pad(transitions, (0, 1)), EXCLUDED)  # Tag K is the text's edge.

    def look_back(future: jax.Array, token: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        emitted, is_word = token
        paths = moves[None, :, :-1] + (emitted + future[:, :-1])[:, None]  # [B, tag before, tag here]
        best = paths.max(-1)
        return jnp.where(is_word[:, None], best - best.max(1, keepdims=True), future), paths.argmax(-1)

    def follow(before: jax.Array, token: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        choices, is_word = token
        tag = jnp.take_along_axis(choices, before[:, None], 1)[:, 0]
        return jnp.where(is_word, tag, before), tag

    rows, _, tags = scores.shape
    ending = jnp.broadcast_to(moves[:, -1], (rows, tags + 1))
    choices = jax.lax.scan(look_back, ending, (scores.swapaxes(0, 1), starts.T), reverse=True)[1]
    return jax.lax.scan(follow, jnp.full(rows, tags, choices.dtype), (choices, starts.T))[1].T


@jax.jit
def best_path_and_confidence(chain: Chain, starts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns `best_path`, and confidences [B, L] whose product over a row is its path's probability."""
    tags = best_path(chain, starts)
    # Where a token starts no word, its entry may be the text's edge, which is no tag.
    return tags, jnp.exp(-word_losses(chain.scores, chain.transitions, starts, tags * starts))
