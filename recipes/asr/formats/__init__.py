"""The formats of speech corpora. Each gives rows, which ``manifest`` turns into checked examples."""
