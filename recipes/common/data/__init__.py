"""Tables, corpora, batches and demo downloads."""
