# The --help of every task. Its primary config may set app_name, and a header with its own examples.
app_name: ${hydra.job.config_name}
header: |
  Train the ${hydra.help.app_name} model with part of it frozen, and score it before and after.

  Usage: the command, then any KEY=VALUE
footer: docs/configuration.md describes each key. --hydra-help lists Hydra's own flags.
template: |
  ${hydra.help.header}
  In every task:

    +freeze=encoder dry_run=true         show what would be frozen, and stop
    +adapter=lora                        train LoRA adapters, not whole layers
    init=RUN_OR_FILE                     start from other weights, at step 0
    resume=RUN +freeze=none              continue a run, with any change
    -m +freeze=none,encoder seed=1,2     a sweep, with a table at the end

  Presets (GROUP=NAME):

  ${frostline.presets:${hydra.help.app_name}}

  Keys and their values (set one with KEY=VALUE, as in optim.lr=3e-5):

  $CONFIG
  ${hydra.help.footer}
