"""Tiny random text models, saved as the hub has them."""

from pathlib import Path

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = "[PAD] [UNK] [CLS] cancel drop call change edit modify pay settle fund my the"


def encoder_folder(folder, kind="Bert"):
    """BERT is a bare body, as MiniLM is. The others have the head of their pretraining."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 14, "pad_token_id": 0}
    sizes |= {"hidden_dim": 16} if kind == "DistilBert" else {"intermediate_size": 16}
    config = getattr(transformers, f"{kind}Config")(**sizes, initializer_range=0.2)
    getattr(transformers, "BertModel" if kind == "Bert" else f"{kind}ForMaskedLM")(config).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS.split())}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    return folder


def t5_folder(folder, **settings):
    config = transformers.T5Config(
        vocab_size=16, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0, **settings
    )
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer = Tokenizer(
        models.WordLevel({token: n for n, token in enumerate(["<pad>", "</s>", "<unk>", "."])}, "<unk>")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(f"{folder}/tokenizer.json")
    return folder
