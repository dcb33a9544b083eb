# python recipes/asr/train.py init=last.ckpt keymap=lightning
# For a LightningModule, or any other wrapper, that held the model as self.model.
preset:
  - {old: model.model, new: model}
  - {old: model.proj_out, new: proj_out}
