"""A reward that charges for messages: hrpm pretrain --execution.reward examples.message_reward:reward"""


def reward(step):
    """In basis points of the order. `step` is an `api.StepOutcome`."""
    return -step.markout_bps - 0.01 * step.messages
