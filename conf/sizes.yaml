# The preset whose defaults model.name= gets, by what the model's config.json holds. The first match counts.
- {preset: whisper_tiny, config: {model_type: whisper, d_model: 384}}
- {preset: whisper_base, config: {model_type: whisper, d_model: 512}}
- {preset: whisper_small, config: {model_type: whisper, d_model: 768}}
- {preset: whisper_large, config: {model_type: whisper, d_model: 1024}}
- {preset: whisper_large, config: {model_type: whisper, d_model: 1280, decoder_layers: 32}}
- {preset: whisper_turbo, config: {model_type: whisper, d_model: 1280}}
