"""Coupling layers with larger networks. An autoencoder's code is bent smoothly, but in many places."""

from ccrl_avalanche.ica.flow.layers import coupling

RANK = 2


class Layers(coupling.Layers):
    depths = (4,)
    follows_linear = False
    patience = 2
    hidden = 16
