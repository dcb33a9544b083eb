# python recipes/asr/train.py init=tiny.pt keymap=openai_whisper
# For files in the names of the openai-whisper package.
preset:
  - {old: encoder.blocks, new: model.encoder.layers}
  - {old: encoder.conv1, new: model.encoder.conv1}
  - {old: encoder.conv2, new: model.encoder.conv2}
  - {old: encoder.positional_embedding, new: model.encoder.embed_positions.weight}
  - {old: encoder.ln_post, new: model.encoder.layer_norm}
  - {old: decoder.blocks, new: model.decoder.layers}
  - {old: decoder.token_embedding, new: model.decoder.embed_tokens}
  - {old: decoder.positional_embedding, new: model.decoder.embed_positions.weight}
  - {old: decoder.ln, new: model.decoder.layer_norm}
  - {old: attn, new: self_attn}
  - {old: attn_ln, new: self_attn_layer_norm}
  - {old: cross_attn, new: encoder_attn}
  - {old: cross_attn_ln, new: encoder_attn_layer_norm}
  - {old: query, new: q_proj}
  - {old: key, new: k_proj}
  - {old: value, new: v_proj}
  - {old: out, new: out_proj}
  - {old: mlp.0, new: fc1}
  - {old: mlp.2, new: fc2}
  - {old: mlp_ln, new: final_layer_norm}
