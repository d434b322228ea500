"""Verifying t5-small's beam search, beside doing it by hand; and `beam_search` beside `generate`.

Run as `python -m benchmarks.search FILE [ROUNDS]`; `examples/translation.py` says what the file holds.
"""

import sys
from functools import partial

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import yearning as yn
from benchmarks.timing import medians
from examples.translation import MODEL, read_pairs
from yearning.search.kernels import quick_linear_layers

OPTIONS = {"num_beams": 4, "max_new_tokens": 128}
SENTENCES, BATCH = 32, 16


@torch.no_grad()
def with_generate(pairs, *, score):
    outputs = []
    for start in range(0, len(pairs), BATCH):
        english, german = map(list, zip(*pairs[start : start + BATCH], strict=True))
        inputs = tokenizer(english, padding=True, return_tensors="pt")
        generated = model.generate(**inputs, **OPTIONS)
        outputs += tokenizer.batch_decode(generated, skip_special_tokens=True)
        references = tokenizer(text_target=german, padding=True, return_tensors="pt").input_ids
        for labels in (generated[:, 1:].contiguous(), references) if score else ():
            model(**inputs, labels=labels).logits.log_softmax(-1).gather(-1, labels[..., None])
    return outputs


def compare(title, pairs, rounds):
    english, german = zip(*pairs, strict=True)
    by_length, outputs = sorted(pairs, key=lambda pair: len(tokenizer(pair[0]).input_ids)), {}

    def keeping(name, run):
        return lambda: outputs.update({name: run()})

    contenders = {
        "by hand": partial(with_generate, pairs, score=True),
        "sorted generate": partial(with_generate, by_length, score=False),
        "verify_search": partial(
            yn.verify_search, model, english, german, tokenizer=tokenizer, generate=OPTIONS, verbose=False
        ),
        "beam_search": partial(
            yn.search.fast_generate, model, [pair[0] for pair in by_length], tokenizer=tokenizer, **OPTIONS
        ),
    }
    contenders["sorted generate on oneDNN"] = quick_linear_layers([model])(contenders["sorted generate"])
    seconds = medians({name: keeping(name, run) for name, run in contenders.items()}, rounds, warm_up=False)
    found = [tokenizer.decode(item.tokens, skip_special_tokens=True) for item in outputs["beam_search"]]
    same = sum(ours == theirs for ours, theirs in zip(found, outputs["sorted generate"], strict=True))
    print(f"{title}: " + ", ".join(f"{name} {time:.2f} s" for name, time in seconds.items()))
    print(
        f"  verify_search is {seconds['by hand'] / seconds['verify_search']:.2f}x as fast as by hand, and takes "
        f"{seconds['verify_search'] / seconds['sorted generate']:.2f}x the time of sorted generate alone\n"
        f"  beam_search is {seconds['sorted generate'] / seconds['beam_search']:.2f}x as fast as that, with {same} of "
        f"{len(pairs)} outputs the same",
        flush=True,
    )


if __name__ == "__main__":
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    everything = read_pairs(sys.argv[1])[::7]
    with_generate(everything[:2], score=True)
    for title, words in (("Short", range(15)), ("Long", range(25, 99))):
        pairs = [pair for pair in everything if len(pair[0].split()) - 4 in words][:SENTENCES]
        compare(f"{title}, {len(pairs)} sentences", pairs, int(sys.argv[2]) if sys.argv[2:] else 3)
