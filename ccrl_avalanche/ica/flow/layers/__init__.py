"""The kinds of layer, one a file. Each file names its `Stack` subclass `Layers`."""
