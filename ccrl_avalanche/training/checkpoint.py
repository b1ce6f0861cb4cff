"""Everything that training carries from one domain to the next.

The global random generators are not in it: they are seeded anew at each domain.
"""

from collections.abc import Sequence
from typing import Any

from ccrl_avalanche.common.state import UnsavableError
from ccrl_avalanche.models.storage import ModelPacker, load_model_state, model_state
from ccrl_avalanche.training.template import LatentTemplate


def training_state(template: LatentTemplate, plugins: Sequence[Any]) -> dict[str, Any]:
    """The state between two domains. Raises `UnsavableError`, naming the plugin, if it would not come back whole."""
    optimizer, named = template.optimizer, template.model.named_parameters()
    state = {
        "model": model_state(template.model),
        "moments": {
            name: dict(optimizer.state[parameter]) for name, parameter in named if parameter in optimizer.state
        },
        "optimizer": {key: value for key, value in optimizer.param_groups[0].items() if key != "params"},
        "clock": vars(template.clock),
        "epochs": template.train_epochs,
        "batch_size": template.train_mb_size,
        "seconds": template.seconds,
    }
    trial = ModelPacker()
    trial.pack(state)
    trial.seen[id(template.model)] = template.model
    for plugin in plugins:
        try:
            trial.pack(vars(plugin))
        except UnsavableError as error:
            raise UnsavableError(f"the state of {type(plugin).__name__} cannot be saved: {error}") from None
    if len(optimizer.param_groups) > 1:
        raise UnsavableError("the state of an optimiser with several parameter groups cannot be saved")
    return state | {"plugins": [vars(plugin) for plugin in plugins]}


def load_training_state(template: LatentTemplate, plugins: Sequence[Any], state: dict[str, Any]) -> None:
    parameters = dict(load_model_state(template.model, state["model"]).named_parameters())
    template.optimizer.param_groups[0].update(state["optimizer"], params=list(parameters.values()))
    template.make_optimizer()  # or the template would take this for its first domain, and clear the moments
    template.optimizer.state.update({parameters[name]: moments for name, moments in state["moments"].items()})
    template.clock.__dict__.update(state["clock"])
    template.train_epochs, template.train_mb_size = state["epochs"], state["batch_size"]
    template.seconds = state["seconds"]
    for plugin, saved in zip(plugins, state["plugins"], strict=True):
        vars(plugin).clear()
        vars(plugin).update(saved)
