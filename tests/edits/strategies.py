"""Hypothesis strategies. Small alphabets make repeats, ambiguities and mixed line endings frequent."""

from hypothesis import strategies as st

TOKENS = ["a", "b", "x = 1", " ", "    ", "\t", "\n", "\n", "\r\n", "\r", "\f", "\u2028", "\u201c", '"', "..."]
texts = st.lists(st.sampled_from([*TOKENS, "\udce9", "\udce8", "\ufffd", "\U0001f680"]), max_size=25).map("".join)
repetitive_lines = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "}\n"]), max_size=12)
