"""JAX's own references in place of cuDNN, as unforgiving as it is and leaving NaN at padded positions."""

import functools

import jax
import jax.numpy as jnp
from jax.experimental import rnn

_attention = jax.nn.dot_product_attention


def _reference(inputs, weights, lengths, width, size, layers, dropout, both):
    zeros = jnp.zeros((1 + both, len(inputs), size))
    unpacked = rnn.unpack_lstm_weights(weights, width, size, layers, both)
    return rnn.lstm_ref(inputs, zeros, zeros, *unpacked, lengths, width, size, layers, dropout, both)


def _spoil(values, lengths):
    """An empty row spoils all."""
    real = (jnp.arange(values.shape[1])[None] < lengths[:, None]) & (lengths.min() > 0)
    return jnp.where(real.reshape(real.shape + (1,) * (values.ndim - 2)), values, jnp.nan)


def _forward(inputs, state, cell, weights, lengths, *settings):
    assert (inputs.dtype, lengths.dtype) == (jnp.float32, jnp.int32)
    assert weights.shape == (rnn.get_num_params_in_lstm(*settings[:3], settings[4]),)
    states, *last = _reference(inputs, weights, lengths, *settings[:5])
    assert state.shape == cell.shape == last[0].shape
    return (_spoil(states, lengths), *last), (inputs, weights, lengths)


def _backward(*arguments, scale):
    *settings, _, (inputs, weights, lengths), gradients = arguments
    _, pull_back = jax.vjp(lambda x, w: _reference(x, w, lengths, *settings), inputs, weights)
    d_inputs, d_weights = pull_back(gradients)
    return _spoil(d_inputs, lengths), None, None, scale * d_weights, None


def _fused(*arrays, implementation, **options):
    assert implementation == "cudnn"
    assert {array.dtype.name for array in arrays} == {"bfloat16"}
    return _spoil(_attention(*arrays, **options), options["query_seq_lengths"])


def stand_in_for_cudnn(monkeypatch, gradient_scale=1.0):
    monkeypatch.setattr(rnn, "lstm_fwd", _forward)
    monkeypatch.setattr(rnn, "lstm_bwd", functools.partial(_backward, scale=gradient_scale))
    monkeypatch.setattr(jax.nn, "dot_product_attention", _fused)
