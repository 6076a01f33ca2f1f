"""Recurrent, signal, text, lookup, random and detection operators."""

from delegant_builtins.sequence import lookups, lstm, randomness, rnn, spectra, suppression, svdf, text

FAMILIES = [module.family for module in (lookups, lstm, randomness, rnn, spectra, suppression, svdf, text)]
