"""Language models. Every back end is the few calls of `interface.LanguageModel`."""
