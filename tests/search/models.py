"""Tiny models, and their sequences scored and enumerated without yearning."""

import itertools
import math

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import yearning as yn

START, END, VOCABULARY = 0, 1, 5


def table(seed, inputs=12, sharpness=2.0):
    """Log-probabilities of the next token, by the input and the last two tokens."""
    logits = sharpness * torch.randn(
        inputs, VOCABULARY, VOCABULARY, VOCABULARY, generator=torch.Generator().manual_seed(seed)
    )
    logits[..., START] = -math.inf
    return logits.log_softmax(-1)


def stepwise(scores):
    """The token before the last is kept in the state, so a wrongly reordered state gives wrong scores."""

    def step(tokens, state):
        return scores[state["input"], state["before"], tokens[:, -1]], state | {"before": tokens[:, -1]}

    def encode(inputs):
        return {"input": torch.as_tensor(inputs), "before": torch.full((len(inputs),), START)}

    return yn.search.Stepwise(encode, step, start=START, end=END)


def by_hand(scores, number, tokens, length_penalty):
    path = [START, START, *tokens]
    return sum(scores[number, *path[at : at + 3]].item() for at in range(len(tokens))) / len(tokens) ** length_penalty


def everything(limit):
    words = range(2, VOCABULARY)
    return [[*body, END][:limit] for length in range(limit + 1) for body in itertools.product(words, repeat=length)]


def best(scores, number, limit, length_penalty):
    return max(everything(limit), key=lambda tokens: by_hand(scores, number, tokens, length_penalty))


SIZE = 14  # of the Hugging Face models' vocabularies. Ids below 6 are special


def _lively(model):
    """Far from uniform, and ending at all lengths."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, 0.3)
    return model.eval()


def tiny(kind, seed=0):
    torch.manual_seed(seed)
    halves = {
        f"{half}_{name}": size
        for half in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 16))
    }
    if kind == "T5":
        config = hf.T5Config(
            vocab_size=SIZE, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0
        )
        return _lively(hf.T5ForConditionalGeneration(config))
    if kind == "BART":
        return _lively(hf.BartForConditionalGeneration(hf.BartConfig(vocab_size=SIZE, d_model=16, **halves)))
    if kind == "GPT-2":
        config = hf.GPT2Config(
            vocab_size=SIZE, n_embd=16, n_layer=1, n_head=2, n_positions=64, bos_token_id=1, eos_token_id=1
        )
        return _lively(hf.GPT2LMHeadModel(config))
    ids = {"pad_token_id": 1, "bos_token_id": 1, "eos_token_id": 1, "decoder_start_token_id": 2}
    sizes = {"num_mel_bins": 4, "max_source_positions": 5, "max_target_positions": 64}
    config = hf.WhisperConfig(vocab_size=SIZE, d_model=16, begin_suppress_tokens=None, **ids, **sizes, **halves)
    model = _lively(hf.WhisperForConditionalGeneration(config))
    prefix = {
        "lang_to_id": {"<|en|>": 3},
        "task_to_id": {"transcribe": 4},
        "no_timestamps_token_id": 5,
        "is_multilingual": True,
    }
    model.generation_config = hf.GenerationConfig(
        **ids, **prefix, suppress_tokens=[2, 3, 4, 5], begin_suppress_tokens=[1]
    )
    return model


KINDS = ("T5", "BART", "GPT-2", "Whisper")
# The tiny Whisper's ordinary ids lie where the real one has timestamps, which would make it decode a second window.
OWN_OPTIONS = {"Whisper": {"language": "en", "task": "transcribe", "force_unique_generate_call": True}}


def inputs_for(kind, count=7):
    generator = torch.Generator().manual_seed(0)
    if kind == "Whisper":
        return list(torch.randn(count, 4, 10, generator=generator))
    return [torch.randint(6, SIZE, (2 + number % 4,), generator=generator).tolist() for number in range(count)]


def generated(model, item, options):
    """The tokens and the score that `generate` gives one input alone."""
    batch = torch.as_tensor(item)[None]
    mask = {} if batch.is_floating_point() else {"attention_mask": torch.ones_like(batch)}
    result = model.generate(batch, **mask, **options, return_dict_in_generate=True, output_scores=True)
    start = 4 if batch.is_floating_point() else 1 if model.config.is_encoder_decoder else len(item)
    tokens = result.sequences[0, start:].tolist()
    if options.get("num_beams", 1) > 1:
        return tokens, result.sequences_scores.item()
    return tokens, sum(step[0].log_softmax(0)[token].item() for step, token in zip(result.scores, tokens, strict=True))


def tokenizer():
    """In T5's manner, with ids below `SIZE`."""
    pieces = ["<pad>", "</s>", "<unk>", "<a>", "<b>", "<c>", "a", "b", "ab", "c", "d", "e", "f", "g"]
    core = Tokenizer(models.BPE(dict(zip(pieces, itertools.count())), [("a", "b")], unk_token="<unk>"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.WhitespaceSplit(), decoders.Fuse()
    core.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")
