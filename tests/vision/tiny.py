"""Models of the real architectures with a few random weights, saved as users would have them."""

import transformers

LAYER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = ["[PAD]", *(f"[unused{n}]" for n in range(99)), "[UNK]", "[CLS]", "[SEP]", "[MASK]", "chair", "bottle", "red"]
WORDS += [f"word{n}" for n in range(1012 - len(WORDS))] + ["."]  # The model knows BERT's numbers for these marks.


def dino(folder):
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    transformers.Dinov2Model(config).save_pretrained(folder)
    return str(folder)


def clip(folder):
    config = transformers.CLIPConfig(
        text_config=LAYER | {"vocab_size": 16},
        vision_config=LAYER | {"image_size": 32, "patch_size": 8},
        projection_dim=12,
    )
    transformers.CLIPModel(config).save_pretrained(folder)
    transformers.CLIPImageProcessor(size=32, crop_size=32).save_pretrained(folder)
    return str(folder)


def sam(folder):
    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "global_attn_indexes": [0]}
    config = transformers.SamConfig(
        vision_config=vision | {"image_size": 64, "output_channels": 32, "num_pos_feats": 16, "mlp_dim": 32},
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 32},
    )
    transformers.SamModel(config).save_pretrained(folder)
    sizes = {"size": {"longest_edge": 64}, "pad_size": {"height": 64, "width": 64}}
    transformers.SamImageProcessor(**sizes).save_pretrained(folder)
    return str(folder)


def detector(folder):
    backbone = transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4])
    sides = {"layers": 1, "ffn_dim": 32, "attention_heads": 2}
    config = transformers.GroundingDinoConfig(
        backbone_config=backbone,
        text_config=transformers.BertConfig(**LAYER, vocab_size=len(WORDS)),
        d_model=32,
        num_queries=6,
        max_text_len=16,
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sides.items()}
        | {"decoder_layers": 2},
    )
    transformers.GroundingDinoForObjectDetection(config).save_pretrained(folder)
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)})
    transformers.GroundingDinoProcessor(transformers.GroundingDinoImageProcessor(), tokenizer).save_pretrained(folder)
    return str(folder)
