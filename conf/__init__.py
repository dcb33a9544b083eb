"""The Hydra configs, found as pkg://frostline.conf."""
