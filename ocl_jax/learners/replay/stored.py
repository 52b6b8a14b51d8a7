"""A replay learner's train state and buffer as a checkpoint holds them."""

import jax

from ocl_jax.learners.base import State
from ocl_jax.learners.replay.buffer import Buffer, records_of
from ocl_jax.learners.training import TrainState, optimiser


def packed(state: TrainState, buffer: Buffer) -> State:
    """Return the state and the buffer as dicts of plain arrays."""
    train = {"params": state.params, "stats": state.stats, "extras": state.extras}
    columns = {name: buffer.slots[name] for name in buffer.slots.dtype.names or ()}
    return {
        "train": train | {"moments": jax.tree.leaves(state.opt_state)},
        "seen": state.seen,
        "buffer": vars(buffer) | {"slots": columns},
    }


def unpacked(stored: State, state: TrainState, buffer: Buffer) -> tuple[TrainState, Buffer]:
    """Undo `packed`. `state` and `buffer` are those of a new learner."""
    train = dict(stored["train"])
    opt_state = optimiser.restored_opt_state(state.optimiser, train["params"], train.pop("moments"))
    slots = records_of(stored["buffer"]["slots"], buffer)
    state = state.replace(**train, opt_state=opt_state, seen=stored["seen"])
    return state, buffer.replace(**stored["buffer"] | {"slots": slots})
